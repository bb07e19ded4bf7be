#include "cli/terminal/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "google/protobuf/util/json_util.h"
#include "muster/v1/job_service.pb.h"

namespace muster::cli {
namespace {

// By v1::Style. The first one ends a colour.
constexpr std::string_view kColourCodes[] = {"\033[0m",  "\033[1m",  "\033[32m",
                                             "\033[36m", "\033[33m", "\033[31m"};

bool UsesColour(int fd) {
  const char* no_colour = std::getenv("NO_COLOR");
  return (no_colour == nullptr || *no_colour == '\0') && IsTerminal(fd);
}

}  // namespace

bool IsTerminal(int fd) {
  const char* kind = std::getenv("TERM");
  return ::isatty(fd) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string Paint(std::string_view text, v1::Style style, int fd) {
  if (style <= 0 || style >= std::ssize(kColourCodes) || !UsesColour(fd)) return std::string(text);
  return absl::StrCat(kColourCodes[style], text, kColourCodes[0]);
}

std::string Dim(std::string_view text, int fd) {
  return UsesColour(fd) ? absl::StrCat("\033[2m", text, kColourCodes[0]) : std::string(text);
}

int TerminalColumns(int fd) {
  winsize size = {};
  return ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

int TerminalRows(int fd) {
  winsize size = {};
  return ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row : 24;
}

bool Write(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(fd, text.data(), text.size()));
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Another program has left the descriptor non-blocking.
      pollfd writable = {fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else {
      return false;
    }
  }
  return true;
}

// Views escape their fields, and this catches any that one has missed.
Result Print(std::string_view text) {
  const bool uses_colour = UsesColour(STDOUT_FILENO);
  std::string shown(absl::ConsumePrefix(&text, kClearScreen) ? kClearScreen : "");
  for (size_t end = 0; (end = text.find('\033')) != std::string_view::npos;) {
    shown += PrintableText(text.substr(0, end));
    text.remove_prefix(end);
    const auto* code =
        std::ranges::find_if(kColourCodes, [&](auto known) { return text.starts_with(known); });
    const bool is_colour = uses_colour && code != std::end(kColourCodes);
    shown += is_colour ? *code : "\\x1b";
    text.remove_prefix(is_colour ? code->size() : 1);
  }
  return PrintUnchanged(shown + PrintableText(text));
}

Result Print(const v1::Printout& printout) {
  v1::Printout unprinted;
  for (const v1::Span& span : printout.spans()) {
    if (span.style() == v1::STYLE_REMARK) {
      RETURN_IF_ERROR(PrintUnchanged(Painted(std::exchange(unprinted, {}))).status());
      Say(span.text());
    } else {
      *unprinted.add_spans() = span;
    }
  }
  return PrintUnchanged(Painted(unprinted));
}

Result PrintUnchanged(std::string_view bytes) {
  if (Write(STDOUT_FILENO, bytes)) return 0;
  return absl::InternalError(absl::StrCat("cannot write the output: ", std::strerror(errno)));
}

void Say(std::string_view text) {
  Write(STDERR_FILENO,
        absl::StrCat(Dim("muster:", STDERR_FILENO), " ", PrintableLines(text), "\n"));
}

std::string Painted(const v1::Printout& printout) {
  std::string text;
  for (const v1::Span& span : printout.spans()) {
    text += Paint(PrintableLines(span.text()), span.style(), STDOUT_FILENO);
  }
  return text;
}

std::string FormatTable(const std::vector<TableRow>& rows) {
  v1::Printout table;
  AddTable(rows, table);
  return Painted(table);
}

std::string Bar(double fraction, int room) {
  const int width = std::clamp(TerminalColumns(STDERR_FILENO) - 1 - room, 5, 30);
  const int filled = std::clamp(static_cast<int>(fraction * width), 0, width);
  return absl::StrCat("[", std::string(filled, '#'), std::string(width - filled, '.'), "]");
}

std::string LocalTime(const google::protobuf::Timestamp& time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S %Z", FromProto(time), absl::LocalTimeZone());
}

std::string ToJson(const google::protobuf::Message& message, bool on_one_line) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string json;
  google::protobuf::util::MessageToJsonString(message, &json, options).IgnoreError();
  // This sorts the keys, which in a proto's maps change order from run to run.
  return PrintableJson(nlohmann::json::parse(json, nullptr, false).dump(on_one_line ? -1 : 2)) +
         '\n';
}

std::string ToJson(const std::vector<v1::Job>& jobs) {
  v1::ListJobsResponse list;
  list.mutable_jobs()->Add(jobs.begin(), jobs.end());
  return ToJson(list);
}

int ExitCodeOf(const Result& result) {
  if (result.ok()) return *result;
  const absl::Status& status = result.status();
  Write(STDERR_FILENO, absl::StrCat(Paint("error:", v1::STYLE_BAD, STDERR_FILENO), " ",
                                    PrintableLines(status.message()), "\n"));
  if (ErrorInfoOf(status).reason() == v1::ERROR_REASON_DISK_FULL) {
    Write(STDERR_FILENO,
          "hint: the full disk is the coordinator's, not this machine's; running jobs go on, so "
          "try again once its operator has made room\n");
  }
  if (absl::IsInvalidArgument(status)) return 2;
  if (ErrorInfoOf(status).reason() == v1::ERROR_REASON_NO_CAPABLE_NODE) return 3;
  const bool is_shut_out = absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status);
  return IsTransient(status) || is_shut_out ? 4 : 1;
}

}  // namespace muster::cli
