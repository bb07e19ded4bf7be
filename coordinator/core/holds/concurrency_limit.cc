#include "coordinator/core/holds/concurrency_limit.h"

namespace muster {

bool ConcurrencyLimit::Blocks(const std::string& group, int limit, const JobRecord& job) {
  if (group.empty()) return false;
  Group& slots = groups_.try_emplace(group, Group{limit}).first->second;
  if (!job.attempts().empty()) slots.admitted.insert(job.id());
  if (slots.admitted.contains(job.id())) return false;
  slots.waiting[job.sequence()] = job.id();
  changed_.insert(group);
  return true;
}

void ConcurrencyLimit::Remove(const std::string& group, const JobRecord& job) {
  const auto slots = groups_.find(group);
  if (slots == groups_.end()) return;
  slots->second.waiting.erase(job.sequence());
  slots->second.admitted.erase(job.id());
  changed_.insert(group);
}

std::optional<std::string> ConcurrencyLimit::AdmitNext() {
  for (; !changed_.empty(); changed_.erase(changed_.begin())) {
    auto& [limit, waiting, admitted] = groups_.at(*changed_.begin());
    if (!waiting.empty() && std::ssize(admitted) < limit) {
      return *admitted.insert(waiting.extract(waiting.begin()).mapped()).first;
    }
    if (admitted.empty()) groups_.erase(*changed_.begin());
  }
  return std::nullopt;
}

bool ConcurrencyLimit::IsWaiting(const std::string& group, const JobRecord& job) const {
  const auto slots = groups_.find(group);
  return slots != groups_.end() && slots->second.waiting.contains(job.sequence());
}

std::optional<std::string> ConcurrencyLimit::AdmittedInstead(const std::string& group,
                                                             const JobRecord& job) const {
  const auto slots = groups_.find(group);
  if (slots == groups_.end()) return std::nullopt;
  const std::set<std::string>& admitted = slots->second.admitted;
  if (admitted.empty() || admitted.contains(job.id())) return std::nullopt;
  return *admitted.begin();
}

}  // namespace muster
