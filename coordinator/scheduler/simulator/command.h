// The command line of `muster simulate`.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace muster::simulator {

// What to print. INVALID_ARGUMENT for bad usage or a bad file.
absl::StatusOr<std::string> RunCommand(std::span<const std::string> arguments);

}  // namespace muster::simulator
