// What tokenizers and chat templates do to valid UTF-8 text, by way of utf8proc.
#pragma once

#include <string>
#include <string_view>

#include "common/text/utf8.h"

namespace muster {

std::string_view LastCharacter(std::string_view text);
std::string CharacterOf(char32_t code_point);

bool IsWhiteSpace(std::string_view character);
std::string_view WithoutLeadingSpace(std::string_view text);
std::string_view WithoutTrailingSpace(std::string_view text);

std::string WithCase(std::string_view text, bool upper);
std::string Normalized(std::string_view text, bool composed, bool compatible);

}  // namespace muster
