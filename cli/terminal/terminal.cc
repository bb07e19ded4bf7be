#include "cli/terminal/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/rpc/errors.h"
#include "common/text/printable.h"
#include "google/protobuf/util/json_util.h"

namespace muster::cli {
namespace {

// By Colour. The first one ends a colour.
constexpr std::string_view kColourCodes[] = {"\033[0m",  "\033[1m",  "\033[2m", "\033[31m",
                                             "\033[32m", "\033[33m", "\033[36m"};

bool UsesColour(int fd) {
  const char* no_colour = std::getenv("NO_COLOR");
  return (no_colour == nullptr || *no_colour == '\0') && IsTerminal(fd);
}

}  // namespace

std::string PrintableLines(std::string_view text) {
  return absl::StrJoin(absl::StrSplit(text, '\n'), "\n",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

bool IsTerminal(int fd) {
  const char* kind = std::getenv("TERM");
  return ::isatty(fd) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string Paint(std::string_view text, Colour colour, int fd) {
  if (colour == Colour::kNone || !UsesColour(fd)) return std::string(text);
  return absl::StrCat(kColourCodes[static_cast<int>(colour)], text, kColourCodes[0]);
}

Colour ColourOfState(std::string_view state) {
  if (state == "succeeded" || state == "ready") return Colour::kGreen;
  if (state == "failed" || state == "lost" || state == "unhealthy") return Colour::kRed;
  return state == "running" ? Colour::kCyan : Colour::kYellow;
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

Result PrintUnchanged(std::string_view bytes) {
  if (Write(STDOUT_FILENO, bytes)) return 0;
  return absl::InternalError(absl::StrCat("cannot write the output: ", std::strerror(errno)));
}

std::string Remark(std::string_view text) {
  return absl::StrCat(Paint("muster:", Colour::kDim, STDERR_FILENO), " ", PrintableLines(text),
                      "\n");
}

void Say(std::string_view text) { Write(STDERR_FILENO, Remark(text)); }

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

int ExitCodeOf(const Result& result) {
  if (result.ok()) return *result;
  const absl::Status& status = result.status();
  Write(STDERR_FILENO, absl::StrCat(Paint("error:", Colour::kRed, STDERR_FILENO), " ",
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

std::string ShellWord(std::string_view text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("@%+=:,./_-").find(c) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(Printable(text), {{"'", "'\\''"}}), "'");
}

}  // namespace muster::cli
