#include "coordinator/scheduler/queue.h"

#include <algorithm>
#include <bit>

namespace muster::scheduler {

absl::Duration ServiceLevel(const Job& job) {
  const absl::Duration served = job.ticket.ran * job.shape->gpus;
  if (served <= absl::ZeroDuration()) return absl::ZeroDuration();
  const uint64_t minutes = std::min<int64_t>(absl::ToInt64Minutes(served), int64_t{1} << 40);
  return absl::Minutes(static_cast<int64_t>(std::bit_ceil(minutes + 1)));
}

Queue::Kind Queue::KindOf(const Job& job) {
  const Ticket& ticket = job.ticket;
  const bool has_clocks =
      ticket.fallback_after > absl::ZeroDuration() || ticket.time_limit < absl::InfiniteDuration();
  return {.queue = ticket.queue,
          .user = ticket.user,
          .priority = ticket.priority,
          .preemptible = ticket.preemptible,
          .has_lost_work = ticket.lost > absl::ZeroDuration(),
          .service_level = ServiceLevel(job),
          .fallback_after = ticket.fallback_after,
          .time_limit = ticket.time_limit,
          .only_job = has_clocks && ticket.ran > absl::ZeroDuration() ? ticket.sequence : -1};
}

Queue::Place Queue::PlaceOf(const Job& job) {
  return {job.ticket.waiting_since + job.ticket.ran * job.shape->gpus, job.ticket.sequence};
}

void Queue::Add(const Shape& shape, Ticket ticket) {
  const int64_t sequence = ticket.sequence;
  const auto [entry, is_new] = lines_.try_emplace(shape);
  Lines& lines = entry->second;
  if (is_new) lines.shape = std::make_shared<const Shape>(shape);
  ++lines.jobs;  // First, so that the removal cannot take these lines with it.
  Remove(sequence);
  const Job& job = jobs_[sequence] = {lines.shape, std::move(ticket)};
  lines.by_kind[KindOf(job)].insert(PlaceOf(job));
}

void Queue::Remove(int64_t sequence) {
  const auto found = jobs_.find(sequence);
  if (found == jobs_.end()) return;
  const Job& job = found->second;
  const auto lines = lines_.find(*job.shape);
  const auto line = lines->second.by_kind.find(KindOf(job));
  line->second.erase(PlaceOf(job));
  if (line->second.empty()) lines->second.by_kind.erase(line);
  if (--lines->second.jobs == 0) lines_.erase(lines);
  jobs_.erase(found);
}

const Job* Queue::Find(int64_t sequence) const {
  const auto found = jobs_.find(sequence);
  return found != jobs_.end() ? &found->second : nullptr;
}

}  // namespace muster::scheduler
