// Generated text on its way out to a terminal.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// Valid UTF-8 that cannot drive a terminal: other bytes, and control characters apart from
// newline and tab, become \xNN.
std::string Printable(std::string_view bytes);

}  // namespace muster
