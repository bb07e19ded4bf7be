#include "agent/environment/resources/usage.h"

#include "common/devices/device.h"

namespace muster {

int64_t MemoryShareOf(const v1::Assignment& assignment, const v1::Node& node) {
  const v1::Resources& resources = assignment.spec().resources();
  const int64_t ranks = assignment.share().ranks();
  if (resources.memory_bytes() > 0) return resources.memory_bytes() * ranks;
  const int64_t own_gpus = assignment.share().device_ids_size();
  const int64_t gpus =
      std::ranges::count_if(node.devices(), [](auto& each) { return IsGpu(each); });
  if (own_gpus > 0) return node.memory_bytes() / std::max(gpus, own_gpus) * own_gpus;
  const int64_t cores = std::max<int64_t>(std::max(resources.cpus(), 1) * ranks, 1);
  return node.memory_bytes() / std::max<int64_t>(node.cpus(), cores) * cores;
}

void UsageRegistry::Add(AttemptUsage attempt) {
  const absl::MutexLock lock(mutex_);
  attempts_.push_back(std::move(attempt));
}

void UsageRegistry::Remove(const std::string& mark) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(attempts_, [&](const AttemptUsage& attempt) { return attempt.mark == mark; });
}

std::vector<AttemptUsage> UsageRegistry::List() const {
  const absl::MutexLock lock(mutex_);
  return attempts_;
}

void UsageRegistry::Evict(const std::string& mark, const std::string& why) const {
  const absl::MutexLock lock(mutex_);
  const auto attempt = std::ranges::find(attempts_, mark, &AttemptUsage::mark);
  if (attempt != attempts_.end()) attempt->evict(why);
}

}  // namespace muster
