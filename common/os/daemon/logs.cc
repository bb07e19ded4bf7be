#include "common/os/daemon/logs.h"

#include <unistd.h>

#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "absl/log/globals.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// None of this may log.

// What does not go out is dropped.
void WriteToLog(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(fd, text.data(), text.size()));
    if (written <= 0) return;
    text.remove_prefix(written);
  }
}

// Hands on each line without its end. Unbuffered, so that each thread can gather a line of its own.
template <int kFd, void (*kTake)(int fd, std::string_view line)>
class LogLines final : public std::streambuf {
  int_type overflow(int_type character) override {
    thread_local std::string line;
    if (character == traits_type::eof()) return 0;
    if (character == '\n') {
      kTake(kFd, std::exchange(line, ""));
    } else {
      line += traits_type::to_char_type(character);
    }
    return character;
  }
};

// The plain log quotes users, nodes and libraries, none of whom may steer its reader's terminal or
// forge an entry.
void WriteTextLine(int fd, std::string_view line) { WriteToLog(fd, PrintableText(line) + "\n"); }

class TextSink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    // A fatal entry comes twice, the second time for its stack.
    if (!entry.stacktrace().empty())
      return WriteToLog(STDERR_FILENO, PrintableText(entry.stacktrace()));
    const std::string_view text = entry.text_message_with_prefix();
    WriteTextLine(STDERR_FILENO, absl::StrReplaceAll(text, {{"\n", "\n  "}}));
  }
};

void WriteJsonLine(int fd, std::string_view level, std::string_view message,
                   const std::string& source = "") {
  nlohmann::ordered_json record = {
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone())},
      {"level", level},
      {"message", message}};
  if (!source.empty()) record["source"] = source;
  const std::string line =
      PrintableJson(record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) + "\n";
  static std::mutex& mutex = *new std::mutex;  // Abseil's would log.
  const std::lock_guard lock(mutex);
  WriteToLog(fd, line);
}

class JsonSink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    WriteJsonLine(STDERR_FILENO, absl::AsciiStrToLower(absl::LogSeverityName(entry.log_severity())),
                  entry.text_message(),
                  absl::StrCat(entry.source_basename(), ":", entry.source_line()));
  }
};

void WritePrintedLine(int fd, std::string_view message) {
  const char* level = absl::ConsumePrefix(&message, "warning: ") ? "warning"
                      : absl::ConsumePrefix(&message, "error: ") ? "error"
                                                                 : "info";
  WriteJsonLine(fd, level, message);
}

}  // namespace

config::DaemonFlag LogFormatFlag(bool& wants_json) {
  return {
      "log-format", "text|json", "How it writes its log (default text)",
      [&](const config::Field& field) { wants_json = field.Choice({"text", "json"}) == "json"; }};
}

// These are in use until the process ends.
void UseLogFormat(bool wants_json, bool has_lifeline) {
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  if (wants_json) {
    absl::AddLogSink(new JsonSink);
    std::cerr.rdbuf(new LogLines<STDERR_FILENO, WritePrintedLine>);
    if (!has_lifeline) std::cout.rdbuf(new LogLines<STDOUT_FILENO, WritePrintedLine>);
  } else {
    absl::AddLogSink(new TextSink);
    std::cerr.rdbuf(new LogLines<STDERR_FILENO, WriteTextLine>);
    std::cout.rdbuf(new LogLines<STDOUT_FILENO, WriteTextLine>);
  }
}

}  // namespace muster
