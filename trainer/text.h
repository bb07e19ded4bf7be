// Text on its way in from a user's file, and on its way out to a terminal.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// The file's bytes, without a byte-order mark and with LF for CRLF.
// Throws InputError unless it is text, and enough of it to train on.
std::string ReadTrainingText(const std::string& path);

// Valid UTF-8 that cannot drive a terminal: other bytes, and control characters apart from
// newline and tab, become \xNN.
std::string Printable(std::string_view bytes);

}  // namespace muster
