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
  std::vector<Target> targets;
  if (!node.simulated()) {
    const std::string trainer = ProgramIdentity(options_.trainer);
    for (const v1::Device& device : node.devices()) {
      targets.push_back({.device = device, .key = MeasurementKey(node, device, trainer)});
    }
  }
  const absl::MutexLock lock(mutex_);
  for (Target& target : targets) {
    const auto known = std::ranges::find(targets_, target.key, &Target::key);
    if (known == targets_.end()) continue;
    target.due = known->due;
    target.was_locked = known->was_locked;
  }
  targets_ = std::move(targets);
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
  for (const Target& target : targets_) {
    if (target.device.id() == device_id && results_.erase(target.key) > 0) unsaved_ = true;
  }
  Reschedule();
}

std::map<std::string, v1::Measurement> Prober::Measurements() const {
  const absl::MutexLock lock(mutex_);
  std::map<std::string, v1::Measurement> measurements;
  for (const Target& target : targets_) {
    const auto result = results_.find(target.key);
    if (result != results_.end()) measurements[target.device.id()] = result->second;
  }
  return measurements;
}

void Prober::Reschedule() {
  bool running_is_wanted = false;
  for (Target& target : targets_) {
    const v1::Device& device = target.device;
    const bool in_service =
        device.fault().empty() && device.unavailable_reason().empty() && !device.drained();
    const bool idle = !busy_.contains(device.id()) && (IsGpu(device) || !has_jobs_);
    if (stopping_ || !in_service || !idle || results_.contains(target.key)) {
      target.due = absl::InfiniteFuture();
      continue;
    }
    if (target.due == absl::InfiniteFuture()) target.due = SteadyNow() + options_.idle_time;
    if (target.key == running_key_) running_is_wanted = true;
  }
  if (!running_key_.empty() && !running_is_wanted) {
    running_key_.clear();
    cancel_.Notify();
  }
  changed_.Notify();
}

// The device to probe at once, if any. Otherwise lowers `next` to the time to look again.
std::optional<Prober::Target> Prober::TakeDue(absl::Time& next) {
  const absl::Time now = SteadyNow();
  for (Target& target : targets_) {
    if (target.due <= now) {
      // Another agent's job shows only in the lock, and its end starts the idle time too.
      const bool locked = JobHoldsDevice(target.device.id());
      if (!std::exchange(target.was_locked, locked) && !locked) {
        running_key_ = target.key;
        cancel_.Clear();
        return target;
      }
      target.due = now + std::max(options_.idle_time, kShortestRetry);
    }
    next = std::min(next, target.due);
  }
  return std::nullopt;
}

void Prober::Run() {
  while (true) {
    changed_.Clear();
    SaveCache();
    std::optional<Target> target;
    absl::Time next = absl::InfiniteFuture();
    {
      const absl::MutexLock lock(mutex_);
      if (stopping_) break;
      target = TakeDue(next);
    }
    if (target) {
      Probe(*target);
    } else {
      WaitForAny({changed_.fd()}, next - SteadyNow());
    }
  }
  SaveCache();
}

void Prober::Probe(const Target& target) {
  const absl::StatusOr<v1::Measurement> result =
      MeasureDevice(target.device, options_, cancel_.fd());
  {
    const absl::MutexLock lock(mutex_);
    if (std::exchange(running_key_, "").empty()) return;
    if (!result.ok()) {
      Target& interrupted = *std::ranges::find(targets_, target.key, &Target::key);
      interrupted.was_locked = true;
      return;
    }
    results_[target.key] = *result;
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
    for (const Target& target : targets_) {
      // A failure may be a passing one, such as a full card, so a restart tries again.
      const auto result = results_.find(target.key);
      if (result != results_.end() && result->second.error().empty()) kept.insert(*result);
    }
  }
  if (const absl::Status saved = SaveMeasurements(cache_file_, kept); !saved.ok()) {
    LOG(WARNING) << "devices will be measured again at the next start: " << saved.message();
  }
}

}  // namespace muster
