#include "coordinator/engine/engine.h"

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

void LogChanges(const Effects& effects) {
  for (const NodeRecord& node : effects.nodes_to_store) {
    LOG(INFO) << "node " << node.node().name() << (node.lost() ? " is lost" : " connected");
  }
  for (const JobRecord& job : effects.jobs_to_store) {
    LOG_IF(INFO, IsFinal(job)) << "job " << job.id() << " " << Name(StateOf(job))
                               << (job.end_reason().empty() ? "" : ": ") << job.end_reason();
  }
}

}  // namespace

absl::StatusOr<JobRecord> EngineState::FindJob(std::string_view id_or_name,
                                               std::string_view owner) {
  if (const JobRecord* live = cluster.FindJob(id_or_name)) return *live;
  ASSIGN_OR_RETURN(std::optional<JobRecord> stored, store.FindJob(id_or_name, owner));
  ASSIGN_OR_RETURN(const std::string sweep, store.FindSweep(id_or_name, owner));
  if (!sweep.empty() && stored && stored->id() != id_or_name) {
    // A name means whichever is the owner's, or else is newer.
    RETURN_IF_ERROR(store.VisitJobs({.sweep_id = sweep}, [&](const JobRecord& member) {
      if (std::pair(member.owner() == owner, member.sequence()) >
          std::pair(stored->owner() == owner, stored->sequence())) {
        stored.reset();
      }
      return false;
    }));
  }
  if (!stored) {
    return ApiError(
        v1::ERROR_REASON_JOB_NOT_FOUND,
        sweep.empty()
            ? absl::StrCat("no job has the id or name ", Quoted(id_or_name),
                           "; `muster jobs` lists them")
            : absl::StrCat(Quoted(id_or_name),
                           " is a sweep; name one of its jobs, which `muster jobs --sweep ", sweep,
                           "` lists"));
  }
  return Latest(*stored);
}

absl::StatusOr<std::vector<JobRecord>> EngineState::FindJobs(std::string_view id_or_name,
                                                             std::string_view owner) {
  absl::StatusOr<JobRecord> job = FindJob(id_or_name, owner);
  if (job.ok()) return std::vector{*std::move(job)};
  ASSIGN_OR_RETURN(const std::string sweep, store.FindSweep(id_or_name, owner));
  if (sweep.empty() || !absl::IsNotFound(job.status())) return job.status();
  std::vector<JobRecord> jobs;
  RETURN_IF_ERROR(store.VisitJobs({.sweep_id = sweep}, [&](const JobRecord& stored) {
    jobs.push_back(Latest(stored));
    return true;
  }));
  std::ranges::reverse(jobs);
  return jobs;
}

const JobRecord& EngineState::Latest(const JobRecord& stored) const {
  const JobRecord* live = cluster.FindJob(stored.id());
  return live != nullptr ? *live : stored;
}

void EngineState::Amend(const JobRecord& job) {
  cluster.FindJob(job.id()) != nullptr ? cluster.Amend(job) : store.PutJob(job);
}

Engine::Engine(const ClusterOptions& options, Store store, StoredState stored, absl::Time now,
               const Surroundings& surroundings)
    : started_(now),
      surroundings_(surroundings),
      state_(new EngineState{Cluster(options, std::move(stored), now), std::move(store)}),
      thread_([this] { Loop(); }) {}

Engine::~Engine() {
  {
    const absl::MutexLock lock(queue_mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void Engine::Post(Change change, std::function<void(const absl::Status&)> done) {
  Enqueue({std::move(change), std::move(done)});
}

void Engine::Enqueue(Task task) {
  const absl::MutexLock lock(queue_mutex_);
  queue_.push_back(std::move(task));
}

absl::Status Engine::Write(Change change, Look look) {
  absl::Status result;
  absl::Notification committed;
  const auto done = [&](const absl::Status& status) {
    result = status;
    committed.Notify();
  };
  Enqueue({std::move(change), done, std::move(look)});
  committed.WaitForNotification();
  return result;
}

void Engine::Loop() {
  const auto has_work = [this] { return stopping_ || !queue_.empty(); };
  for (;;) {
    surroundings_.lease.NoteProgress(Lease::Worker::kEngine);
    std::vector<Task> tasks;
    {
      const absl::MutexLock lock(queue_mutex_);
      queue_mutex_.AwaitWithTimeout(absl::Condition(&has_work), next_tick_ - Now());
      if (stopping_ && queue_.empty()) return;
      tasks.swap(queue_);
    }
    const absl::Status batch = RunBatch(tasks);
    for (const Task& task : tasks) {
      if (task.done) task.done(batch.ok() ? task.status : batch);
    }
  }
}

absl::Status Engine::RunBatch(std::vector<Task>& tasks) {
  const absl::MutexLock lock(state_mutex_);
  const absl::Time now = Now();
  const bool is_due = now >= next_tick_;
  if (is_due) next_tick_ = now + Cluster::kTickInterval;
  RETURN_IF_ERROR(CheckLeading());
  if (!stall_.ok()) {
    absl::Status refusal = stall_;
    if (is_due) TryToRecover();
    return refusal;
  }
  for (Task& task : tasks) task.status = task.change(*state_, now);
  if (is_due) state_->cluster.Tick(now);
  Effects effects = state_->cluster.Settle(now);
  const absl::Time writing_since = Now();
  for (const JobRecord& job : effects.jobs_to_store) state_->store.PutJob(job);
  for (const NodeRecord& node : effects.nodes_to_store) state_->store.PutNode(node);
  for (const UsageRecord& usage : effects.usage_to_add) state_->store.AddUsage(usage);
  if (absl::Status status = state_->store.Commit(); !status.ok()) {
    Stall(status);
    return status;
  }
  surroundings_.observer.Committed(state_->cluster, effects, now, Now() - writing_since);
  // What is committed may be acknowledged; but agents now hear of it from the next leader.
  if (CheckLeading().ok()) Tell(effects);
  JobViewer viewer(state_->cluster);
  for (Task& task : tasks) {
    if (task.look && task.status.ok()) task.status = task.look(*state_, viewer);
  }
  return absl::OkStatus();
}

void Engine::Tell(Effects& effects) {
  for (auto& [session, message] : effects.messages) {
    state_->links.at(session)->Send(std::move(message));
  }
  for (const SessionId session : effects.sessions_to_close) {
    if (const auto link = state_->links.extract(session)) {
      link.mapped()->Close(absl::UnavailableError("the stream went silent or was replaced"));
    }
  }
  for (const std::string& job_id : effects.jobs_to_announce) {
    surroundings_.signals.StateChanged(job_id);
  }
  LogChanges(effects);
}

absl::Status Engine::Rewrite(const std::function<absl::Status(Store&)>& rewrite) {
  const absl::MutexLock lock(state_mutex_);
  RETURN_IF_ERROR(CheckLeading());
  surroundings_.lease.SetRewriting(true);
  const absl::Cleanup done = [this] { surroundings_.lease.SetRewriting(false); };
  absl::Status status = rewrite(state_->store);
  if (absl::IsUnavailable(status)) surroundings_.lease.GiveUp(status);
  Reload(absl::UnavailableError("the cluster's state was replaced"));
  return status;
}

void Engine::Stall(const absl::Status& failure) {
  // That commit may have happened, or may still. The next term's epoch settles it.
  if (absl::IsUnavailable(failure)) return surroundings_.lease.GiveUp(failure);
  LOG(ERROR) << "taking no changes; jobs go on, and nothing acknowledged is lost: "
             << failure.message();
  stall_ = failure;
  surroundings_.observer.SetStalled(true);
  Reload(failure);
}

void Engine::TryToRecover() {
  const absl::Status status = state_->store.TryCommit();
  if (absl::IsUnavailable(status)) surroundings_.lease.GiveUp(status);
  if (!status.ok()) return;
  LOG(INFO) << "the store takes changes again";
  surroundings_.observer.SetStalled(false);
  Reload(std::exchange(stall_, absl::OkStatus()));  // So that every node's timeout starts now.
}

void Engine::Reload(const absl::Status& why) {
  if (!CheckLeading().ok()) return;
  absl::StatusOr<StoredState> stored = state_->store.Load(Now());
  if (!stored.ok()) return surroundings_.lease.GiveUp(stored.status());
  const absl::StatusOr<std::vector<Credential>> known = state_->store.LoadCredentials();
  if (!known.ok()) return surroundings_.lease.GiveUp(known.status());
  surroundings_.credentials.Replace(*known);
  for (const auto& [session, link] : state_->links) link->Close(why);
  state_ = absl::WrapUnique(new EngineState{
      Cluster(state_->cluster.options(), *std::move(stored), Now()), std::move(state_->store)});
}

absl::Time Engine::Now() const {
  return started_ + absl::FromChrono(std::chrono::steady_clock::now() - started_steady_);
}

}  // namespace muster
