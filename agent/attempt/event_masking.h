// Keeps a job's secrets out of what its events say.
#pragma once

#include <string>
#include <vector>

namespace muster {

std::string Masked(std::string_view text, const std::vector<std::string>& secrets);

// Masks only within JSON strings, so that numbers stay numbers. The result has the same length, so
// that offsets into the file still hold.
std::string MaskedEventLines(std::string lines, const std::vector<std::string>& secrets);

}  // namespace muster
