#include "agent/diagnosis/liveness_monitor.h"

#include <cmath>
#include <sstream>

#include "common/os/steady_clock.h"
#include "common/rpc/time.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr absl::Duration kSampleInterval = absl::Milliseconds(1900);
constexpr absl::Duration kWritesInterval = absl::Milliseconds(250);
constexpr absl::Duration kStacksInterval = absl::Seconds(10);
// A survivor of a failure is asked for its stack once it has been quiet for this long.
constexpr absl::Duration kQuietBeforeStacks = absl::Seconds(2);
// Above what polling and heartbeats take.
constexpr double kBusyCores = 0.05;
// As in packing a checkpoint. NCCL's waiting takes as much, so it does not count on GPUs.
constexpr double kSavingCores = 0.25;
constexpr double kBusyBytesPerSecond = 256 * kKiB;

HangDetector::Rules RulesFor(const v1::Assignment& assignment) {
  HangDetector::Rules rules = {.has_peers = assignment.world_size() > 1,
                               .has_other_nodes = assignment.node_count() > 1,
                               .spins_while_waiting = HasRealGpus(assignment.share())};
  if (assignment.spec().has_hang_timeout())
    rules.timeout = FromProto(assignment.spec().hang_timeout());
  return rules;
}

HangDetector::Pace LoadPace(const fs::path& file) {
  std::istringstream text(ReadFile(file, kKiB).value_or(""));
  int64_t steps = 0;
  int64_t usual = 0;
  int64_t longest = 0;
  if (!(text >> steps >> usual >> longest)) return {};
  return {steps, absl::Microseconds(usual), absl::Microseconds(longest)};
}

}  // namespace

LivenessMonitor::LivenessMonitor(const v1::Assignment& assignment, AttemptFolder folder,
                                 bool is_adopted, absl::Time now)
    : folder_(std::move(folder)),
      share_(assignment.share()),
      is_off_(assignment.spec().never_hung()),
      detector_(RulesFor(assignment), is_adopted ? LoadPace(folder_.pace()) : HangDetector::Pace(),
                now),
      kept_pace_(detector_.pace()),
      has_backlog_(is_adopted) {}

void LivenessMonitor::Look(absl::Time now, const Readings& readings) {
  if (is_off_) return;
  const int64_t log_bytes = FileSize(folder_.log());
  HangDetector::Signs signs = {
      .steps = readings.steps - last_.steps,
      .is_past_last_step = readings.is_past_last_step,
      .has_spoken = readings.event_lines != last_.event_lines || log_bytes != log_bytes_};
  last_ = readings;
  log_bytes_ = log_bytes;
  if (std::exchange(has_backlog_, false)) signs.steps = std::min<int64_t>(signs.steps, 1);
  if (signs.steps > 0 || !detector_.NeedsCloserLook()) {
    sample_.reset();
    processes_ = HangDetector::Processes::kUnknown;
  } else if (!sample_ || now - sample_->time >= kSampleInterval) {
    signs.has_written = LookCloser(now, readings.is_gpu_busy);
  }
  LookAtStacks(now);
  signs.processes = all_wait_ ? HangDetector::Processes::kWaiting : processes_;
  verdict_ = detector_.Observe(now, signs);
  KeepPace();
}

LivenessMonitor::Sample LivenessMonitor::TakeSample(absl::Time now,
                                                    const std::vector<Process>& processes) const {
  Sample sample = {now, {}, FingerprintOfWrites(processes, folder_)};
  for (const Process& process : processes) {
    sample.used[process.id] = {process.cpu_seconds(), process.moved_bytes};
  }
  return sample;
}

bool LivenessMonitor::IsAtWork(const Sample& before, const Sample& after, double busy_cores) {
  double cpu_seconds = 0;
  int64_t bytes = 0;
  for (const auto& [id, used] : after.used) {
    const auto old = before.used.find(id);
    cpu_seconds += used.first - (old != before.used.end() ? old->second.first : 0);
    bytes += used.second - (old != before.used.end() ? old->second.second : 0);
  }
  const double seconds = absl::ToDoubleSeconds(after.time - before.time);
  return after.writes != before.writes || cpu_seconds > busy_cores * seconds ||
         static_cast<double>(bytes) > kBusyBytesPerSecond * seconds;
}

bool LivenessMonitor::LookCloser(absl::Time now, bool is_gpu_busy) {
  using enum HangDetector::Processes;
  const std::vector<Process> processes = ListProcesses(folder_);
  const Sample after = TakeSample(now, processes);
  const std::optional<Sample> before = std::exchange(sample_, after);
  if (std::ranges::any_of(processes, &Process::IsStopped)) {
    processes_ = kStopped;
  } else if (!before || processes.empty()) {
    processes_ = kUnknown;
  } else if (is_gpu_busy || IsAtWork(*before, after, kBusyCores)) {
    processes_ = kBusy;
  } else {
    processes_ = std::ranges::any_of(processes, &Process::is_blocked) ? kBlocked : kIdle;
  }
  return before && after.writes != before->writes;
}

void LivenessMonitor::LookAtStacks(absl::Time now) {
  const std::optional<absl::Duration> idle = detector_.NeedsStacks();
  if (!idle || processes_ != HangDetector::Processes::kIdle) {
    all_wait_ = false;
    stacks_due_ = absl::InfinitePast();
  } else if (now >= stacks_due_) {
    all_wait_ = DumpIdleStacks().all_wait;
    // A node that says that all its ranks wait must keep that fresh.
    stacks_due_ = now + std::max(kStacksInterval, all_wait_ ? absl::ZeroDuration() : *idle / 4);
  }
}

StackDump LivenessMonitor::DumpIdleStacks(const std::function<void(const StackDump&)>& keep) {
  StackDump dump = DumpStacks(folder_, share_, DumpScope::kOnlyIdle);
  if (keep) keep(dump);
  // The stacks go through files, which is no sign of life.
  const Sample after = TakeSample(SteadyNow(), ListProcesses(folder_));
  if (sample_) sample_ = after;
  if (survivors_) survivors_ = after;
  return dump;
}

absl::Duration LivenessMonitor::TimeWithoutSaving(absl::Time now) {
  if (survivors_ && now - survivors_->time < kWritesInterval) return without_saving_;
  const std::vector<Process> processes = ListProcesses(folder_);
  const Sample after = TakeSample(now, processes);
  const std::optional<Sample> before = std::exchange(survivors_, after);
  // An fsync shows only as a wait, and processes that cannot be seen may be doing anything.
  if (!before || processes.empty() || std::ranges::any_of(processes, &Process::is_blocked) ||
      IsAtWork(*before, after, HasRealGpus(share_) ? INFINITY : kSavingCores)) {
    return without_saving_ = absl::ZeroDuration();
  }
  const bool was_asked = without_saving_ >= kQuietBeforeStacks;
  without_saving_ += std::min(now - before->time, 4 * kWritesInterval);
  if (!was_asked && without_saving_ >= kQuietBeforeStacks && DumpIdleStacks().is_one_elsewhere) {
    without_saving_ = absl::ZeroDuration();
  }
  return without_saving_;
}

// Only when it would change a verdict, since each write wakes this thread again.
void LivenessMonitor::KeepPace() {
  const HangDetector::Pace& pace = detector_.pace();
  if (pace.steps < HangDetector::kEnoughSteps ||
      (kept_pace_.steps > 0 && pace.longest <= 1.25 * kept_pace_.longest)) {
    return;
  }
  kept_pace_ = pace;
  const std::string text = absl::StrCat(pace.steps, " ", absl::ToInt64Microseconds(pace.usual), " ",
                                        absl::ToInt64Microseconds(pace.longest), "\n");
  WriteToFile(folder_.pace(), text).IgnoreError();
}

}  // namespace muster
