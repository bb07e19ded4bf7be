#include "agent/hardware/probe/prober.h"

#include <algorithm>

#include "absl/log/log.h"
#include "agent/hardware/locks.h"
#include "agent/hardware/probe/cache.h"
#include "common/devices/device.h"
#include "common/os/steady_clock.h"

namespace muster {
namespace {

// Keeps an idle time of zero from turning the wait for another agent's job into a spin.
constexpr absl::Duration kShortestRetry = absl::Milliseconds(10);

}  // namespace

Prober::Prober(ProbeOptions options, fs::path cache_file, std::function<void()> on_change)
    : options_(std::move(options)),
      cache_file_(std::move(cache_file)),
      on_change_(std::move(on_change)),
      results_(LoadMeasurements(cache_file_)),
      thread_(&Prober::Run, this) {}

Prober::~Prober() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    Reschedule();
  }
  thread_.join();
}

void Prober::SetHardware(const v1::Node& node) {
  std::vector<Subject> subjects;
  if (!node.simulated()) {
    const std::string trainer = ProgramIdentity(options_.trainer);
    for (const v1::Device& device : node.devices()) {
      subjects.push_back({.device = device, .key = MeasurementKey(node, device, trainer)});
    }
  }
  const absl::MutexLock lock(mutex_);
  for (Subject& subject : subjects) {
    const auto known = std::ranges::find(subjects_, subject.key, &Subject::key);
    if (known == subjects_.end()) continue;
    subject.due = known->due;
    subject.was_locked = known->was_locked;
  }
  subjects_ = std::move(subjects);
  Reschedule();
}

void Prober::SetBusy(bool has_jobs, std::set<std::string> busy_device_ids) {
  const absl::MutexLock lock(mutex_);
  if (has_jobs == has_jobs_ && busy_device_ids == busy_) return;
  has_jobs_ = has_jobs;
  busy_ = std::move(busy_device_ids);
  Reschedule();
}

void Prober::Forget(const std::string& device_id) {
  const absl::MutexLock lock(mutex_);
  for (const Subject& subject : subjects_) {
    if (subject.device.id() == device_id && results_.erase(subject.key) > 0) unsaved_ = true;
  }
  Reschedule();
}

std::map<std::string, v1::Measurement> Prober::Measurements() const {
  const absl::MutexLock lock(mutex_);
  std::map<std::string, v1::Measurement> measurements;
  for (const Subject& subject : subjects_) {
    const auto result = results_.find(subject.key);
    if (result != results_.end()) measurements[subject.device.id()] = result->second;
  }
  return measurements;
}

void Prober::Reschedule() {
  bool running_is_wanted = false;
  for (Subject& subject : subjects_) {
    const v1::Device& device = subject.device;
    const bool in_service =
        device.fault().empty() && device.unavailable_reason().empty() && !device.drained();
    const bool idle = !busy_.contains(device.id()) && (IsGpu(device) || !has_jobs_);
    if (stopping_ || !in_service || !idle || results_.contains(subject.key)) {
      subject.due = absl::InfiniteFuture();
      continue;
    }
    if (subject.due == absl::InfiniteFuture()) subject.due = SteadyNow() + options_.idle_time;
    if (subject.key == running_key_) running_is_wanted = true;
  }
  if (!running_key_.empty() && !running_is_wanted) {
    running_key_.clear();
    cancel_.Notify();
  }
  changed_.Notify();
}

// The device to probe at once, if any. Otherwise lowers `next` to the time to look again.
std::optional<Prober::Subject> Prober::TakeDue(absl::Time& next) {
  const absl::Time now = SteadyNow();
  for (Subject& subject : subjects_) {
    if (subject.due <= now) {
      // Another agent's job shows only in the lock, and its end starts the idle time too.
      const bool locked = JobHoldsDevice(subject.device.id());
      if (!std::exchange(subject.was_locked, locked) && !locked) {
        running_key_ = subject.key;
        cancel_.Clear();
        return subject;
      }
      subject.due = now + std::max(options_.idle_time, kShortestRetry);
    }
    next = std::min(next, subject.due);
  }
  return std::nullopt;
}

void Prober::Run() {
  while (true) {
    changed_.Clear();
    SaveCache();
    std::optional<Subject> subject;
    absl::Time next = absl::InfiniteFuture();
    {
      const absl::MutexLock lock(mutex_);
      if (stopping_) break;
      subject = TakeDue(next);
    }
    if (subject) {
      Probe(*subject);
    } else {
      WaitForAny({changed_.fd()}, next - SteadyNow());
    }
  }
  SaveCache();
}

void Prober::Probe(const Subject& subject) {
  const absl::StatusOr<v1::Measurement> result =
      MeasureDevice(subject.device, options_, cancel_.fd());
  {
    const absl::MutexLock lock(mutex_);
    if (std::exchange(running_key_, "").empty()) return;
    if (!result.ok()) {
      Subject& interrupted = *std::ranges::find(subjects_, subject.key, &Subject::key);
      interrupted.was_locked = true;
      return;
    }
    results_[subject.key] = *result;
    unsaved_ = true;
    Reschedule();
  }
  SaveCache();
  if (on_change_) on_change_();
}

void Prober::SaveCache() {
  MeasurementsByKey kept;
  {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(unsaved_, false)) return;
    for (const Subject& subject : subjects_) {
      // A failure may be a passing one, such as a full card, so a restart tries again.
      const auto result = results_.find(subject.key);
      if (result != results_.end() && result->second.error().empty()) kept.insert(*result);
    }
  }
  if (const absl::Status saved = SaveMeasurements(cache_file_, kept); !saved.ok()) {
    LOG(WARNING) << "devices will be measured again at the next start: " << saved.message();
  }
}

}  // namespace muster
