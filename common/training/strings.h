// Text handling for the trainer's libraries, which cannot use Abseil.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// A user's text for a message: in double quotes, without control characters, and cut short.
std::string Excerpt(std::string_view text);

std::string AsciiLower(std::string_view text);
std::string_view Trimmed(std::string_view text);
std::string Joined(const std::vector<std::string>& parts, std::string_view separator = ", ");

// "512 bytes", "1.5 MiB", "40 GiB".
std::string SizeText(int64_t bytes);

}  // namespace muster
