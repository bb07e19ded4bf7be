#include "coordinator/blobs/retention/expiry.h"

#include "absl/log/log.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "coordinator/blobs/retention/job_scan.h"

namespace muster {
namespace {

constexpr int64_t kJobsPerCommit = 100;
constexpr int64_t kAuditEntriesPerCommit = 1000;

void AddPins(const JobRecord& job, std::set<std::string>& job_ids) {
  if (!IsFinal(job)) job_ids.insert(job.spec().after().begin(), job.spec().after().end());
}

// Returns whether there may be more.
absl::StatusOr<bool> DeleteSomeJobs(Store& store, absl::Time end) {
  ASSIGN_OR_RETURN(const int64_t newest,
                   store.database().Integer("SELECT max(sequence) FROM jobs"));
  EndCursor cursor;
  ASSIGN_OR_RETURN(const std::vector<JobRecord> jobs,
                   store.ListEndedJobs(/*collected=*/true, end, kJobsPerCommit, cursor));
  for (const JobRecord& job : jobs) {
    // The next job's sequence follows from the newest one's.
    if (job.sequence() != newest) DeleteJobRows(store.database(), job);
  }
  return std::ssize(jobs) == kJobsPerCommit;
}

void DeleteLostNodes(EngineState& state, Credentials& credentials, const Lifetimes& lifetimes,
                     absl::Time now) {
  // After the retention, no job wants the files that a node may still have.
  const std::vector<std::string> names = state.cluster.ForgetLostNodes(
      std::max(lifetimes.history, lifetimes.Most()), lifetimes.Least(), now);
  if (names.empty()) return;
  for (const std::string& name : names) {
    LOG(INFO) << "node " << name << " has long been lost; forgetting it";
    state.store.DeleteNode(name);
  }
  const auto is_theirs = [&](const Credential& credential) {
    return credential.role == Role::kAgent && std::ranges::binary_search(names, credential.name);
  };
  credentials.Remove(is_theirs, state.store);
}

}  // namespace

Expiry::Expiry(Surroundings surroundings, const Lifetimes& lifetimes, fs::path clock_file)
    : surroundings_(std::move(surroundings)),
      engine_(surroundings_.engine),
      guard_(surroundings_.guard),
      lifetimes_(lifetimes),
      clock_(engine_, std::move(clock_file), surroundings_.mirror) {}

absl::Status Expiry::ExpireWhatIsOld() {
  ASSIGN_OR_RETURN(const absl::Time now, clock_.Now());
  absl::Status status;
  if (lifetimes_.Most() != absl::InfiniteDuration()) {
    status = ExpireJobs({now - lifetimes_.Most(),
                         lifetimes_.retention ? "older than --retention" : "older than --history"});
  }
  status.Update(DeleteOldRecords(now));
  return status;
}

absl::Status Expiry::MakeRoom(bool is_full) {
  const int64_t shortfall = surroundings_.shares.Shortfall();
  if (shortfall == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const absl::Time now, clock_.Now());
  // A user who fills the disk must not cost the others their old results.
  return ExpireJobs({now - lifetimes_.Least(), "old, and room is short", shortfall,
                     is_full ? std::set<std::string>() : surroundings_.shares.UsersOverShare()});
}

absl::Status Expiry::ExpireJobs(const Selection& selection) {
  std::optional<Pins> pins;
  std::vector<JobRecord> expired;
  std::vector<JobRecord> misplaced;  // In the index, since release 0.1.0 wrote them.
  int64_t freed_bytes = 0;
  int64_t expected_bytes = 0;  // With `expired`.
  const auto flush = [&]() -> absl::Status {
    if (!misplaced.empty()) RETURN_IF_ERROR(Reindex(std::exchange(misplaced, {})));
    if (expired.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(MarkCollected(std::exchange(expired, {}), selection.reason, *pins));
    ASSIGN_OR_RETURN(const int64_t bytes, surroundings_.collect());
    expected_bytes = freed_bytes += bytes;
    return absl::OkStatus();
  };
  const absl::Status has_enough = absl::OutOfRangeError("enough room has been freed");
  const auto visit = [&](const JobRecord& job) -> absl::Status {
    if (job.collected() || FromProto(job.end_time()) >= selection.ended_before) {
      misplaced.push_back(job);
    } else if (selection.owners.empty() || selection.owners.contains(job.owner())) {
      if (!pins) {
        ASSIGN_OR_RETURN(pins, FindPins());
      }
      if (pins->job_ids.contains(job.id())) return absl::OkStatus();
      expired.push_back(job);
      expected_bytes += surroundings_.shares.usage().OfJob(job.id());
    }
    if (expired.size() + misplaced.size() >= kJobsPerLock || expected_bytes >= selection.bytes) {
      RETURN_IF_ERROR(flush());
    }
    return expected_bytes >= selection.bytes ? has_enough : absl::OkStatus();
  };
  const absl::Status visited = ForEachEndedJob(engine_, guard_, selection.ended_before, visit);
  if (visited != has_enough) RETURN_IF_ERROR(visited);
  return flush();
}

absl::StatusOr<Expiry::Pins> Expiry::FindPins() {
  Pins pins;
  pins.sequence =
      engine_.Read([](EngineState& state) { return state.cluster.jobs().last_sequence(); });
  RETURN_IF_ERROR(ForEachUnfinishedJob(engine_, guard_, [&](const JobRecord& job) {
    AddPins(job, pins.job_ids);
    return absl::OkStatus();
  }));
  return pins;
}

absl::Status Expiry::Reindex(const std::vector<JobRecord>& jobs) {
  return engine_.Write([&](EngineState& state, absl::Time /*now*/) -> absl::Status {
    if (guard_.WasPaused()) return absl::CancelledError();
    for (const JobRecord& job : jobs) {
      // Its owner may have had it collected meanwhile.
      ASSIGN_OR_RETURN(const JobRecord current, state.FindJob(job.id()));
      IndexJobsEnd(state.store.database(), current);
    }
    return absl::OkStatus();
  });
}

absl::Status Expiry::MarkCollected(std::vector<JobRecord> jobs, std::string_view reason,
                                   Pins& pins) {
  const auto mark = [&](EngineState& state, absl::Time /*now*/) {
    if (guard_.WasPaused()) return absl::CancelledError();
    const int64_t seen = pins.sequence;
    RETURN_IF_ERROR(state.store.VisitJobs({}, [&](const JobRecord& newer) {
      pins.sequence = std::max(pins.sequence, newer.sequence());
      AddPins(newer, pins.job_ids);
      return newer.sequence() > seen;
    }));
    // A job from this same commit is not in the store yet.
    if (pins.sequence < state.cluster.jobs().last_sequence()) return absl::AbortedError("");
    std::erase_if(jobs, [&](const JobRecord& job) { return pins.job_ids.contains(job.id()); });
    for (JobRecord& job : jobs) {
      job.set_collected(true);
      state.store.PutJob(job);
    }
    return absl::OkStatus();
  };
  const auto note = [&](EngineState& /*state*/, JobViewer& /*viewer*/) {
    for (const JobRecord& job : jobs) {
      surroundings_.changes.NoteCollected(job, /*is_on_request=*/false);
    }
    return absl::OkStatus();
  };
  absl::Status marked = engine_.Write(mark, note);
  while (absl::IsAborted(marked) && guard_.GoesOn()) marked = engine_.Write(mark, note);
  RETURN_IF_ERROR(marked);
  for (const JobRecord& job : jobs) {
    LOG(INFO) << "job " << job.id() << " is " << reason << "; deleting its logs and files";
  }
  return absl::OkStatus();
}

absl::Status Expiry::DeleteOldRecords(absl::Time now) {
  RETURN_IF_ERROR(engine_.Write([&](EngineState& state, absl::Time /*commit_time*/) {
    DeleteLostNodes(state, surroundings_.credentials, lifetimes_, now);
    return absl::OkStatus();
  }));
  bool has_more = lifetimes_.history != absl::InfiniteDuration();
  const auto delete_some = [&](EngineState& state, absl::Time /*commit_time*/) -> absl::Status {
    const absl::Time end = now - lifetimes_.history;
    ASSIGN_OR_RETURN(const bool has_jobs, DeleteSomeJobs(state.store, end));
    ASSIGN_OR_RETURN(const bool has_audit, state.store.DeleteOldAudit(end, kAuditEntriesPerCommit));
    has_more = has_jobs || has_audit;
    return absl::OkStatus();
  };
  while (has_more && guard_.GoesOn()) RETURN_IF_ERROR(engine_.Write(delete_some));
  return absl::OkStatus();
}

}  // namespace muster
