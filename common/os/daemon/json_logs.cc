#include "common/os/daemon/json_logs.h"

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
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/os/daemon/log_lines.h"
#include "common/text/printable.h"

namespace muster {
namespace {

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
void UseJsonLogs(bool has_lifeline) {
  absl::AddLogSink(new JsonSink);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  std::cerr.rdbuf(new LogLines<STDERR_FILENO, WritePrintedLine>);
  if (!has_lifeline) std::cout.rdbuf(new LogLines<STDOUT_FILENO, WritePrintedLine>);
}

}  // namespace muster
