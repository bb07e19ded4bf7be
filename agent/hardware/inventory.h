// The file that declares a simulated node. It states facts; the usual rules give the precisions.
#pragma once

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// The devices have indices but no ids. Disk space is 0 unless the file gives it.
// INVALID_ARGUMENT, with the line, if the file is wrong.
absl::StatusOr<v1::Node> LoadInventory(const fs::path& path);

}  // namespace muster
