// References to variables in a job's texts: `$NAME` and `${NAME}`, with `$$` for a dollar sign.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster {

struct TextPiece {
  std::string_view written;
  std::string_view variable;  // The name that it refers to; empty for plain text, and for `$$`.
};

// Pieces that add up to `text`, and point into it. In braces, a name may also hold dots.
std::vector<TextPiece> SplitAtVariables(std::string_view text);

// The `env` value that a rank gets as exactly `text`.
std::string EscapeDollars(std::string_view text);

}  // namespace muster
