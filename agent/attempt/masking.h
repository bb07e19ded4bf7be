// Keeps a job's secrets out of what its events say.
#pragma once

#include <string>
#include <vector>

#include "muster/v1/agent_service.pb.h"

namespace muster {

// Stands among the secrets for one whose value is lost. These functions then leave only
// short lower-case words, such as the usual names of metrics.
inline constexpr std::string_view kUnknownSecret;

std::string Masked(std::string_view text, const std::vector<std::string>& secrets);

// Masks only within JSON strings, so that numbers stay numbers. The result has the same length, so
// that offsets into the file still hold.
std::string MaskedEventLines(std::string lines, const std::vector<std::string>& secrets);

// Masks what a report says of the job's commands, files and failures.
void MaskReport(const std::vector<std::string>& secrets, v1::AttemptReport& report);

}  // namespace muster
