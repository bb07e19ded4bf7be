#include "coordinator/scheduler/queue.h"

#include <algorithm>
#include <bit>

namespace muster::scheduler {

Queue::Kind Queue::KindOf(const Job& job) {
  const JobInfo& info = job.info;
  const bool has_clocks =
      info.fallback_after > absl::ZeroDuration() || info.time_limit < absl::InfiniteDuration();
  return {.shape = job.shape.get(),
          .preemptible = info.preemptible,
          .may_borrow_reserved = info.MayBorrowReserved(),
          .attained_service = AttainedService(job),
          .fallback_after = info.fallback_after,
          .time_limit = info.time_limit,
          .only_job = has_clocks && info.ran > absl::ZeroDuration() ? info.sequence : -1};
}

Job Resized(Job job, int gpus) {
  if (gpus == job.shape->gpus) return job;
  Shape shape = *job.shape;
  shape.gpus = gpus;
  return {std::make_shared<const Shape>(std::move(shape)), std::move(job.info)};
}

absl::Duration AttainedService(const Job& job) {
  const absl::Duration served = job.info.ran * job.shape->gpus;
  if (served <= absl::ZeroDuration()) return absl::ZeroDuration();
  const uint64_t minutes = std::min<int64_t>(absl::ToInt64Minutes(served), int64_t{1} << 40);
  return absl::Minutes(static_cast<int64_t>(std::bit_ceil(minutes + 1)));
}

Queue::Owner Queue::OwnerOf(const Job& job) {
  return {job.info.queue, job.info.user, job.info.priority, job.info.by_plain_user};
}

Queue::Place Queue::PlaceOf(const Job& job) {
  return {job.info.waiting_since + job.info.ran * job.shape->gpus, job.info.sequence};
}

void Queue::Add(const Shape& shape, JobInfo info) {
  const int64_t sequence = info.sequence;
  OfShape& of_shape = shapes_[shape];
  if (of_shape.shape == nullptr) of_shape.shape = std::make_shared<const Shape>(shape);
  ++of_shape.jobs;  // First, so that the removal cannot take this entry with it.
  Remove(sequence);
  const Job& job = jobs_[sequence] = {of_shape.shape, std::move(info)};
  const Owner owner = OwnerOf(job);
  Line& line = by_owner_[owner][KindOf(job)];
  Heads& heads = heads_[owner];
  if (!line.empty()) heads.erase(*line.begin());
  line.insert(PlaceOf(job));
  heads[*line.begin()] = job.shape.get();
}

void Queue::Remove(int64_t sequence) {
  const auto found = jobs_.find(sequence);
  if (found == jobs_.end()) return;
  const Job& job = found->second;
  const auto lines = by_owner_.find(OwnerOf(job));
  const auto line = lines->second.find(KindOf(job));
  const auto heads = heads_.find(lines->first);
  heads->second.erase(*line->second.begin());
  line->second.erase(PlaceOf(job));
  if (line->second.empty()) {
    lines->second.erase(line);
  } else {
    heads->second[*line->second.begin()] = job.shape.get();
  }
  if (lines->second.empty()) {
    by_owner_.erase(lines);
    heads_.erase(heads);
  }
  if (const auto of_shape = shapes_.find(*job.shape); --of_shape->second.jobs == 0) {
    shapes_.erase(of_shape);
  }
  jobs_.erase(found);
}

const Job* Queue::Find(int64_t sequence) const {
  const auto found = jobs_.find(sequence);
  return found != jobs_.end() ? &found->second : nullptr;
}

}  // namespace muster::scheduler
