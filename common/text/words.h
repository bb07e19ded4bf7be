// Pieces of sentences for messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// "1 GPU", "2 GPUs".
std::string Count(int64_t number, std::string_view noun);

// "a", "a or b", "a, b or c".
std::string Alternatives(const std::vector<std::string_view>& words);

// The candidate that the fewest edits turn `word` into, ignoring case. There must be one.
std::string_view Nearest(std::string_view word, const std::vector<std::string_view>& candidates);

}  // namespace muster
