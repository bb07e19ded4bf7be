// Muster's own words, which go to stderr, and the colours and exit codes that go with them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/jobs/printout.h"
#include "google/protobuf/message.h"

namespace muster::cli {

// A command's exit code, or the failure to print.
using Result = absl::StatusOr<int>;

inline constexpr std::string_view kClearScreen = "\033[H\033[J";

bool IsTerminal(int fd);
// These colour the text only if `fd` is a terminal and NO_COLOR is not set.
std::string Paint(std::string_view text, v1::Style style, int fd);
std::string Dim(std::string_view text, int fd);
int TerminalColumns(int fd);
int TerminalRows(int fd);

// Unbuffered. False if the reader has gone or the disk is full.
bool Write(int fd, std::string_view text);
// Writes to stdout, for a command to return. Whatever could steer a terminal is spelled out, but
// for line ends, tabs, Paint's colours and a kClearScreen at the start.
Result Print(std::string_view text);
// The same, and says the remarks.
Result Print(const v1::Printout& printout);
// For bytes that are not Muster's own words, and have to arrive as they are.
Result PrintUnchanged(std::string_view bytes);

// A remark on stderr. It may quote a job, so control characters are spelled out.
void Say(std::string_view text);

// Text for stdout. The printout must hold no remarks.
std::string Painted(const v1::Printout& printout);
std::string FormatTable(const std::vector<TableRow>& rows);
// [#######.............], as long as leaves `room` columns for other text where that is possible.
std::string Bar(double fraction, int room);
std::string LocalTime(const google::protobuf::Timestamp& time);

// proto3 JSON with the proto's field names, ending in a line end.
std::string ToJson(const google::protobuf::Message& message, bool on_one_line = false);
// As a ListJobsResponse.
std::string ToJson(const std::vector<v1::Job>& jobs);

// Prints a failure, and returns the code that docs/reference/commands.md gives for it.
int ExitCodeOf(const Result& result);

}  // namespace muster::cli
