// Muster's own words, which go to stderr, and the colours and exit codes that go with them.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"

namespace muster::cli {

// A command's exit code, or the failure to print.
using Result = absl::StatusOr<int>;

enum class Colour { kNone, kBold, kDim, kRed, kGreen, kYellow, kCyan };

inline constexpr std::string_view kClearScreen = "\033[H\033[J";

// As Printable, but line ends stay.
std::string PrintableLines(std::string_view text);

bool IsTerminal(int fd);
// Coloured only if `fd` is a terminal and NO_COLOR is not set.
std::string Paint(std::string_view text, Colour colour, int fd);
Colour ColourOfState(std::string_view state);
int TerminalColumns(int fd);
int TerminalRows(int fd);

// Unbuffered. False if the reader has gone or the disk is full.
bool Write(int fd, std::string_view text);
// Writes to stdout, for a command to return. Whatever could steer a terminal is spelled out, but
// for line ends, tabs, Paint's colours and a kClearScreen at the start.
Result Print(std::string_view text);
// For bytes that are not Muster's own words, and have to arrive as they are.
Result PrintUnchanged(std::string_view bytes);

// A remark on stderr, and its text. It may quote a job, so control characters are spelled out.
std::string Remark(std::string_view text);
void Say(std::string_view text);

// proto3 JSON with the proto's field names, ending in a line end.
std::string ToJson(const google::protobuf::Message& message, bool on_one_line = false);

// Prints a failure, and returns the code that docs/reference/commands.md gives for it.
int ExitCodeOf(const Result& result);

// As one word of a shell command.
std::string ShellWord(std::string_view text);

}  // namespace muster::cli
