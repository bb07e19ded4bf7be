#include "agent/attempt/events.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/files/tree.h"
#include "common/precision/precision.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Json = nlohmann::json;

constexpr int64_t kBytesPerRead = 256 * kKiB;
constexpr size_t kMaxLineBytes = 64 * kKiB;
constexpr size_t kMaxMetrics = 64;
constexpr size_t kMaxMetricNameBytes = 128;
constexpr size_t kMaxCheckpointPathBytes = 1024;

Json ParseLeniently(std::string_view line) {
  Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!event.is_discarded()) return event;
  // Python's json module writes these, and they come just when the step's number matters most.
  return Json::parse(
      absl::StrReplaceAll(line, {{"NaN", "null"}, {"-Infinity", "null"}, {"Infinity", "null"}}),
      nullptr, /*allow_exceptions=*/false);
}

int64_t ToStep(const Json& number) {
  return static_cast<int64_t>(std::clamp(number.get<double>(), 0.0, 1e18));
}

}  // namespace

bool EventReader::ReadMore() {
  const int64_t size = FileSize(file_);
  if (size < offset_) offset_ = 0;  // The job has started the file afresh.
  if (size == offset_) return false;
  const absl::StatusOr<Fd> file = OpenFile(file_, O_RDONLY | O_NONBLOCK);
  if (!file.ok()) return false;
  const std::string data = ReadAt(*file, offset_, kBytesPerRead, file_).value_or("");
  offset_ += std::ssize(data);
  for (std::string_view rest = data; !rest.empty();) {
    const size_t end = rest.find('\n');
    if (partial_line_.size() <= kMaxLineBytes) partial_line_.append(rest.substr(0, end));
    if (end == std::string_view::npos) break;
    Finish();
    rest.remove_prefix(end + 1);
  }
  return !data.empty();
}

void EventReader::Finish() {
  ++line_number_;
  const std::string line = std::exchange(partial_line_, "");
  if (line.size() > kMaxLineBytes) return Complain("is longer than the limit of 64 KiB");
  if (!absl::StripAsciiWhitespace(line).empty()) TakeLine(line);
}

std::optional<v1::Progress> EventReader::TakeProgress() {
  if (!std::exchange(progress_is_new_, false)) return std::nullopt;
  return progress_;
}

void EventReader::TakeLine(std::string_view line) {
  const Json event = ParseLeniently(line);
  if (!event.is_object()) return Complain("is not a JSON object");
  auto& metrics = *progress_.mutable_metrics();
  for (const auto& [key, value] : event.items()) {
    if (key == "checkpoint") {
      TakeCheckpoint(value.is_string() ? value.get<std::string>() : "");
    } else if (key == "overflow") {
      overflow_ |= value == true;
    } else if (key == "precision" && value.is_string()) {
      const std::optional<Precision> precision = ParsePrecision(value.get<std::string>());
      precision ? progress_.set_precision(Name(*precision))
                : Complain("names a precision other than bf16, fp16 or fp32");
    } else if (!value.is_number()) {
      metrics.erase(key);  // A loss that has become NaN must not show its last good value.
    } else if (key == "step") {
      progress_.set_step(ToStep(value));
    } else if (key == "total_steps") {
      progress_.set_total_steps(ToStep(value));
    } else if (key.size() <= kMaxMetricNameBytes &&
               (metrics.size() < kMaxMetrics || metrics.contains(key))) {
      metrics[key] = value.get<double>();
    } else {
      Complain("goes past the limit of 64 metrics with names of 128 bytes");
    }
  }
  progress_is_new_ = true;
}

void EventReader::TakeCheckpoint(const std::string& path) {
  const std::optional<std::string> relative = NormalizedPath(
      path.starts_with('/') ? fs::path(path).lexically_relative(checkpoint_folder_).native()
                            : path);
  if (path.empty() || !relative || relative->size() > kMaxCheckpointPathBytes) {
    return Complain("announces a checkpoint that is not a path under MUSTER_CHECKPOINT_DIR");
  }
  if (announced_.size() == 2) announced_.erase(announced_.begin());
  announced_.push_back({++announcements_, *relative});
}

void EventReader::Complain(std::string_view problem) {
  if (warning_.empty())
    warning_ = absl::StrCat("line ", line_number_, " of the events file ", problem);
}

}  // namespace muster
