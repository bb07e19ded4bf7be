#include "agent/attempt/ranks/events.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/attempt/masking.h"
#include "agent/storage/snapshot/unfinished.h"
#include "common/jobs/findings.h"
#include "common/precision/precision.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr int64_t kBytesPerRead = 256 * kKiB;
constexpr size_t kMaxCheckpointPathBytes = 1024;
constexpr size_t kMaxRemarkBytes = 900;
constexpr size_t kMaxWarnings = 10;
constexpr size_t kMaxWorkEvents = 4096;

std::string Remark(std::string_view text) {
  text = text.substr(0, kMaxRemarkBytes);
  return Printable(text.substr(0, ValidUtf8Prefix(text)));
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
    if (partial_line_.size() <= kMaxEventBytes) partial_line_.append(rest.substr(0, end));
    if (end == std::string_view::npos) break;
    Finish();
    rest.remove_prefix(end + 1);
  }
  return !data.empty();
}

const v1::Finding* EventReader::FindingOn(Condition when) const {
  const auto found = findings_.find(when);
  if (found == findings_.end()) return nullptr;
  const auto never = findings_.find(Condition::kNever);
  const bool is_ruled_out = when == Condition::kOnSuccess && never != findings_.end() &&
                            never->second.kind() == found->second.kind();
  return is_ruled_out ? nullptr : &found->second;
}

void EventReader::Finish() {
  ++line_number_;
  const std::string line = std::exchange(partial_line_, "");
  if (line.size() > kMaxEventBytes) return Complain("is longer than the limit of 64 KiB");
  if (!absl::StripAsciiWhitespace(line).empty()) TakeLine(line);
}

std::optional<v1::Progress> EventReader::TakeProgress() {
  if (!std::exchange(progress_is_new_, false)) return std::nullopt;
  return progress_;
}

void EventReader::TakeLine(std::string_view line) {
  const std::optional<Event> event = ParseEvent(line);
  if (!event) return Complain("is not a JSON object");
  // A script that says so itself does not say when it began.
  if (event->overflow && !std::exchange(overflow_, true) && announcements_ > 0) {
    spoilt_since_ = absl::InfinitePast();
  }
  TakeHookEvent(*event);
  // What is saved after an overflow may hold its damage, and skipped steps may be the start of one.
  if (event->checkpoint && !overflow_) held_checkpoint_ = event->checkpoint;
  if (is_finite_) ReleaseHeldCheckpoint();
  if (event->work) work_.push_back(*event->work);
  if (work_.size() > kMaxWorkEvents) work_.pop_front();
  if (!event->hint.empty()) hint_ = Remark(Masked(event->hint, secrets_));
  if (!event->warning.empty()) Warn(Remark(Masked(event->warning, secrets_)));
  if (event->precision) {
    const std::optional<Precision> precision = ParsePrecision(*event->precision);
    precision ? progress_.set_precision(Name(*precision))
              : Complain("names a precision other than bf16, fp16 or fp32");
  }
  if (event->step && (steps_ == 0 || *event->step != progress_.step())) {
    if (++steps_ > 1) stride_ = std::max<int64_t>(*event->step - progress_.step(), 0);
  }
  if (event->step) progress_.set_step(*event->step);
  if (event->total_steps) progress_.set_total_steps(*event->total_steps);
  auto& metrics = *progress_.mutable_metrics();
  for (const auto& [written, value] : event->metrics) {
    const std::string name = Masked(written, secrets_);
    if (std::isnan(value)) {
      metrics.erase(name);  // A loss that has become NaN must not show its last good value.
    } else if (name.size() <= kMaxMetricNameBytes &&
               (metrics.size() < kMaxMetrics || metrics.contains(name))) {
      metrics[name] = value;
    } else {
      Complain("goes past the limit of 64 metrics with names of 128 bytes");
    }
  }
  progress_is_new_ |=
      event->precision || event->step || event->total_steps || !event->metrics.empty();
}

void EventReader::TakeHookEvent(const Event& event) {
  resumes_ |= event.resumes;
  if (event.is_finite && !overflow_) {
    is_finite_ = *event.is_finite;
    spoilt_since_ = absl::FromUnixNanos(event.time_nanos) - kFileClockLag;
    if (is_finite_) spoilt_since_.reset();
  }
  if (event.rescue) TakeRescue(*event.rescue);
  if (event.launcher_restarts) launcher_restarts_ = event.launcher_restarts;
  if (event.lone_training && lone_trainings_.size() < kMaxWorkEvents) {
    lone_trainings_[event.lone_training->rank] = Printable(event.lone_training->digest);
  }
  if (!event.finding) return;
  const auto& [kind, evidence, when] = *event.finding;
  if ((!finding::IsAboutPrecision(kind) && !finding::IsAboutLaunch(kind)) ||
      when == Condition::kUnknown || findings_.contains(when)) {
    return;
  }
  findings_[when].set_kind(kind);
  findings_[when].set_evidence(Remark(Masked(evidence, secrets_)));
  overflow_ |= kind == finding::kOverflow && when == Condition::kAlways;
}

void EventReader::TakeRescue(const Event::Rescue& event) {
  using enum Event::Rescue::State;
  v1::Rescue& outcome = rescue_.outcome;
  if (event.state == kNone) rescue_ = {};
  rescue_.is_followed = true;
  if (event.state == kReady && rescue_.keepers.size() < kMaxWorkEvents) {
    rescue_.keepers.insert(event.rank);
  }
  if (event.state == kSaving) rescue_.saver = event.rank;
  if (event.state == kObjection && outcome.objection().empty()) {
    outcome.set_objection(Remark(Masked(event.text, secrets_)));
  }
  if (const auto located = event.state == kSaved ? Locate(event.text) : std::nullopt) {
    outcome.set_path(located->path());
    outcome.set_location(located->location());
    outcome.set_step(event.step);
  }
}

void EventReader::ReleaseHeldCheckpoint() {
  const std::optional<std::string> path = std::exchange(held_checkpoint_, std::nullopt);
  if (path && !overflow_) TakeCheckpoint(*path);
}

void EventReader::TakeCheckpoint(const std::string& path) {
  if (std::optional<v1::Announcement> located = Locate(path)) {
    announced_ = {++announcements_, *std::move(located)};
  }
}

std::optional<v1::Announcement> EventReader::Locate(const std::string& path) {
  std::optional<v1::Announcement> located = locate_(path);
  if (located && located->location().size() <= kMaxCheckpointPathBytes) return located;
  Complain("announces a checkpoint outside the folders that outlast the attempt");
  return std::nullopt;
}

void EventReader::Complain(std::string_view problem) {
  if (std::exchange(has_complained_, true)) return;
  Warn(absl::StrCat("line ", line_number_, " of the events file ", problem));
}

void EventReader::Warn(const std::string& warning) {
  if (warnings_.size() < kMaxWarnings && std::ranges::count(warnings_, warning) == 0)
    warnings_.push_back(warning);
}

}  // namespace muster
