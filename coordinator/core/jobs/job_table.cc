#include "coordinator/core/jobs/job_table.h"

#include "common/rpc/time.h"

namespace muster {

LiveJob& JobTable::Add(JobRecord record, absl::Time now) {
  record.set_sequence(++last_sequence_);
  record.set_state(records::JOB_STATE_PENDING);
  *record.mutable_submit_time() = ToProto(now);
  if (!record.request_id().empty()) requests_[{record.owner(), record.request_id()}] = record.id();
  return Restore(std::move(record));
}

LiveJob& JobTable::Restore(JobRecord record) {
  ++counts_[record.owner()];
  LiveJob& job = jobs_[record.id()];
  job.record = std::move(record);
  return job;
}

void JobTable::UpdateIndex(const JobRecord& job) {
  if (IsRunning(job)) {
    running_.insert(job.id());
  } else {
    running_.erase(job.id());
  }
}

std::unique_ptr<JobRecord> JobTable::Remove(const std::string& id) {
  auto record = std::make_unique<JobRecord>(std::move(jobs_.extract(id).mapped().record));
  if (--counts_[record->owner()] == 0) counts_.erase(record->owner());
  return record;
}

LiveJob* JobTable::Find(std::string_view id) {
  const auto job = jobs_.find(id);
  return job != jobs_.end() ? &job->second : nullptr;
}

const LiveJob* JobTable::Find(std::string_view id) const {
  const auto job = jobs_.find(id);
  return job != jobs_.end() ? &job->second : nullptr;
}

const JobRecord* JobTable::FindRequest(const std::string& owner,
                                       const std::string& request_id) const {
  const auto request = requests_.find({owner, request_id});
  return request != requests_.end() ? &At(request->second).record : nullptr;
}

std::vector<LiveJob*> JobTable::Running() {
  std::vector<LiveJob*> running;
  running.reserve(running_.size());
  for (const std::string& id : running_) running.push_back(&At(id));
  return running;
}

std::vector<JobRecord*> JobTable::PendingSiblings(const JobRecord& job) {
  std::vector<JobRecord*> siblings;
  for (auto& [id, other] : jobs_) {
    if (IsPending(other.record) && id != job.id() &&
        other.record.sweep().id() == job.sweep().id()) {
      siblings.push_back(&other.record);
    }
  }
  std::ranges::sort(siblings, {}, &JobRecord::sequence);
  return siblings;
}

std::vector<const JobRecord*> JobTable::UnfinishedNamed(std::string_view name) const {
  std::vector<const JobRecord*> found;
  for (const auto& [id, job] : jobs_) {
    const bool is_named = job.record.spec().name() == name || job.record.sweep().name() == name;
    if (is_named && !IsFinal(job.record)) found.push_back(&job.record);
  }
  return found;
}

const JobRecord* JobTable::FindDependent(const std::set<std::string>& job_ids) const {
  const auto is_meant = [&](const std::string& id) { return job_ids.contains(id); };
  for (const auto& [id, job] : jobs_) {
    if (!IsFinal(job.record) && std::ranges::any_of(job.record.spec().after(), is_meant)) {
      return &job.record;
    }
  }
  return nullptr;
}

bool JobTable::WouldExceed(const std::string& owner, int64_t more, int64_t limit) const {
  const auto count = counts_.find(owner);
  const int64_t unfinished = more + (count == counts_.end() ? 0 : count->second);
  const auto is_owners = [&](const std::string& id) { return At(id).record.owner() == owner; };
  return unfinished > limit && unfinished - std::ranges::count_if(running_, is_owners) > limit;
}

bool JobTable::HasOwnerOtherThan(const std::string& user) const {
  return counts_.size() > counts_.count(user);
}

}  // namespace muster
