// A daemon's plain log. It quotes users, nodes and libraries, none of whom may steer its reader's
// terminal or forge an entry.
#pragma once

#include <unistd.h>

#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/os/daemon/log_lines.h"
#include "common/text/printable.h"

namespace muster {
namespace text_logs {

inline void Write(int fd, std::string_view text) { WriteToLog(fd, PrintableText(text)); }
inline void WriteLine(int fd, std::string_view line) { Write(fd, absl::StrCat(line, "\n")); }

class Sink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    // A fatal entry comes twice, the second time for its stack.
    if (!entry.stacktrace().empty()) return Write(STDERR_FILENO, entry.stacktrace());
    const std::string_view text = entry.text_message_with_prefix();
    WriteLine(STDERR_FILENO, absl::StrReplaceAll(text, {{"\n", "\n  "}}));
  }
};

}  // namespace text_logs

// Takes over the log, std::cout and std::cerr until the process ends. Call it once Daemon is made.
inline void UseTextLogs() {
  absl::AddLogSink(new text_logs::Sink);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  std::cerr.rdbuf(new LogLines<STDERR_FILENO, text_logs::WriteLine>);
  std::cout.rdbuf(new LogLines<STDOUT_FILENO, text_logs::WriteLine>);
}

}  // namespace muster
