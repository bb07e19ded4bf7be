#include "coordinator/scheduler/running.h"

#include <algorithm>

namespace muster::scheduler {
namespace {

template <typename Set>
void Toggle(Set& set, const typename Set::value_type& value, bool adds) {
  if (adds) {
    set.insert(value);
  } else {
    set.erase(value);
  }
}

// Leaves no empty timeline behind.
template <typename Map>
void ToggleIn(Map& map, const typename Map::key_type& key, absl::Time time, int64_t sequence,
              bool adds) {
  const auto entry = map.try_emplace(key).first;
  Toggle(entry->second, {time, sequence}, adds);
  if (entry->second.empty()) map.erase(entry);
}

template <typename Map>
const Map::mapped_type& FindOrEmpty(const Map& map, std::string_view key) {
  static const typename Map::mapped_type kEmpty;
  const auto found = map.find(key);
  return found != map.end() ? found->second : kEmpty;
}

}  // namespace

JobInfo JobInfoAfter(const RunningJob& job, absl::Time now, bool saved_on_signal) {
  JobInfo info = job.info;
  const absl::Time kept_until = saved_on_signal ? now : job.saved_at;
  info.waiting_since = now;
  info.saves = saved_on_signal;
  info.ran += kept_until - job.started_at;
  info.lost += now - kept_until;
  ++info.interruptions;
  return info;
}

Running::Peers Running::Peers::Of(const Job& job) {
  const JobInfo& info = job.info;
  return {info.queue,   info.priority,    job.shape->gpus,   info.StopsCheaply(),
          info.resumes, info.preemptible, info.by_plain_user};
}

void Running::Add(Job job, Start start, const Fleet& fleet, absl::Time now) {
  const int64_t sequence = job.info.sequence;
  Remove(sequence, now);
  DropNomination(sequence);
  if (job.info.most_gpus > 0) job = Resized(std::move(job), GpusOf(start.placement));
  RunningJob& added = jobs_[sequence] = {std::move(job), std::move(start), now, now};
  added.info.former_nodes.clear();
  for (const Share& share : added.start.placement.shares) {
    added.info.former_nodes.push_back(share.node);
  }
  added.classes = ClassesOf(fleet, added.start.placement);
  std::ranges::sort(added.classes, {}, [&](auto c) { return std::pair(fleet.speed(c.first), c); });
  for (const auto& [id, gpus] : added.classes) added.speed += gpus * fleet.speed(id);
  on_node_.resize(fleet.nodes().size());
  classes_.resize(fleet.class_count());
  for (const Share& share : added.start.placement.shares) on_node_[share.node].push_back(sequence);
  usage_.Hold(added.info.user, added.speed, now);
  added.cpu_weight = CpuWeightOf(fleet, *added.shape, added.start.placement);
  usage_.HoldCpus(added.info.user, added.cpu_weight, now);
  of_user_[added.info.user].insert(sequence);
  Index(added, /*adds=*/true);
}

void Running::Update(int64_t sequence, absl::FunctionRef<void(RunningJob&)> change) {
  const auto found = jobs_.find(sequence);
  if (found == jobs_.end()) return;
  Index(found->second, /*adds=*/false);
  change(found->second);
  Index(found->second, /*adds=*/true);
}

void Running::NoteSave(int64_t sequence, absl::Time now, bool on_signal) {
  Update(sequence, [&](RunningJob& job) {
    job.saved_at = now;
    job.info.saves = on_signal;
  });
}

void Running::NoteResumes(int64_t sequence, bool resumes) {
  Update(sequence, [&](RunningJob& job) { job.info.resumes = resumes; });
}

void Running::Leave(int64_t sequence) {
  Update(sequence, [](RunningJob& job) { job.leaving = true; });
}

void Running::Remove(int64_t sequence, absl::Time now) {
  const auto found = jobs_.find(sequence);
  if (found == jobs_.end()) return;
  const RunningJob& job = found->second;
  Index(job, /*adds=*/false);
  usage_.Hold(job.info.user, -job.speed, now);
  usage_.HoldCpus(job.info.user, -job.cpu_weight, now);
  of_user_[job.info.user].erase(sequence);
  for (const Share& share : job.start.placement.shares) std::erase(on_node_[share.node], sequence);
  jobs_.erase(found);
}

void Running::KeepDevices(int64_t sequence) {
  const RunningJob* job = Find(sequence);
  if (job != nullptr) nominations_.try_emplace(sequence, Nomination{*job, job->start});
}

void Running::Apply(const Decisions& decisions, const Queue& queue) {
  reservations_ = decisions.reservations;
  for (const int64_t sequence : decisions.timed_out) Leave(sequence);
  for (const int64_t sequence : decisions.lapsed_nominations) DropNomination(sequence);
  for (const auto& [start, victims] : decisions.preemptions) {
    const Job* waiting = queue.Find(start.sequence);
    nominations_[start.sequence] = {waiting != nullptr ? *waiting : *Find(start.sequence), start};
    for (const Victim& victim : victims) Leave(victim.sequence);
  }
}

void Running::Index(const RunningJob& job, bool adds) {
  const JobInfo& info = job.info;
  std::vector<Held>& held = held_[info.queue];
  held.resize(classes_.size());
  Held& of_user = held_by_user_[info.queue][info.user];
  for (const auto& [id, gpus] : job.classes) {
    const int change = adds ? gpus : -gpus;
    for (Held* count : {&held[id], &of_user}) {
      count->all += change;
      if (job.leaving) count->leaving += change;
      if (!info.preemptible) count->fixed += change;
    }
  }
  if (job.leaving) return Toggle(leaving_, info.sequence, adds);
  // Of those that save, the one that has run longest; of the others, the one that loses least.
  const absl::Time order = info.StopsCheaply()
                               ? job.started_at - info.ran
                               : absl::UnixEpoch() - (job.KeptUntil() - absl::UnixEpoch());
  for (const auto& [id, gpus] : job.classes) {
    if (info.MayBeVictim()) {
      ToggleIn(classes_[id].preemptible, Peers::Of(job), order, info.sequence, adds);
    }
    if (job.start.deadline < absl::InfiniteFuture()) {
      Toggle(classes_[id].deadlines, {job.start.deadline, info.sequence}, adds);
    }
  }
  if (job.start.backfills != kNoJob) {
    Toggle(backfills_, {job.start.backfills, info.sequence}, adds);
  }
  if (info.resumes && job.shape->gpus < info.most_gpus) Toggle(growers_, info.sequence, adds);
  if (info.moves && info.StopsCheaply() && !job.classes.empty()) {
    const auto movers = movers_.try_emplace(*job.shape).first;
    ToggleIn(movers->second, {job.start.placement.precision, job.classes.front().first},
             job.started_at, info.sequence, adds);
    if (movers->second.empty()) movers_.erase(movers);
  }
}

const RunningJob* Running::Find(int64_t sequence) const {
  const auto found = jobs_.find(sequence);
  return found != jobs_.end() ? &found->second : nullptr;
}

std::span<const int64_t> Running::On(NodeId node) const {
  return node < std::ssize(on_node_) ? on_node_[node] : std::span<const int64_t>();
}

std::span<const Held> Running::HeldBy(std::string_view queue) const {
  return FindOrEmpty(held_, queue);
}

const HeldByUser& Running::UsersOf(std::string_view queue) const {
  return FindOrEmpty(held_by_user_, queue);
}

const absl::btree_set<int64_t>& Running::JobsOf(std::string_view user) const {
  return FindOrEmpty(of_user_, user);
}

const Running::OfClass& Running::Of(ClassId id) const {
  static const OfClass kNone;
  return id < std::ssize(classes_) ? classes_[id] : kNone;
}

}  // namespace muster::scheduler
