// A daemon's plain log. It quotes users, nodes and libraries, none of whom may steer its reader's
// terminal or forge an entry.
#pragma once

#include <unistd.h>

#include <iostream>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/text/terminal_text.h"

namespace muster {
namespace text_logs {

inline void Write(int fd, std::string_view text) {
  const std::string shown = PrintableText(text);
  for (std::string_view rest = shown; !rest.empty();) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(fd, rest.data(), rest.size()));
    if (written <= 0) return;
    rest.remove_prefix(written);
  }
}

class Sink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    // A fatal entry comes twice, the second time for its stack.
    if (!entry.stacktrace().empty()) return Write(STDERR_FILENO, entry.stacktrace());
    const std::string_view text = entry.text_message_with_prefix();
    Write(STDERR_FILENO, absl::StrCat(absl::StrReplaceAll(text, {{"\n", "\n  "}}), "\n"));
  }
};

// Unbuffered, so that each thread can gather a line of its own.
template <int kFd>
class Lines final : public std::streambuf {
  int_type overflow(int_type character) override {
    thread_local std::string line;
    if (character == traits_type::eof()) return 0;
    line += traits_type::to_char_type(character);
    if (character == '\n') Write(kFd, std::exchange(line, ""));
    return character;
  }
};

}  // namespace text_logs

// Takes over the log, std::cout and std::cerr until the process ends. Call it once Daemon is made.
inline void UseTextLogs() {
  absl::AddLogSink(new text_logs::Sink);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  std::cerr.rdbuf(new text_logs::Lines<STDERR_FILENO>);
  std::cout.rdbuf(new text_logs::Lines<STDOUT_FILENO>);
}

}  // namespace muster
