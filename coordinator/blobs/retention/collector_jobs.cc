// Collector: which jobs keep their files, and what each of them holds.
#include <malloc.h>

#include "absl/log/log.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "coordinator/blobs/retention/collector.h"

namespace muster {
namespace {

constexpr size_t kJobsPerLock = 100;

void AddPins(const JobRecord& job, std::set<std::string>& job_ids) {
  if (!IsFinal(job)) job_ids.insert(job.spec().after().begin(), job.spec().after().end());
}

int64_t LogBytes(const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::path& log : ListFolder(folder)) bytes += FileSize(log);
  return bytes;
}

}  // namespace

absl::Status Collector::VisitPage(const std::vector<JobRecord>& page, const JobVisitor& visit) {
  for (const JobRecord& job : page) {
    if (!GoesOn()) return absl::CancelledError();
    RETURN_IF_ERROR(visit(job));
  }
  return absl::OkStatus();
}

absl::Status Collector::ForEachUnfinishedJob(const JobVisitor& visit) {
  for (JobFilter filter = {.states = {records::JOB_STATE_PENDING, records::JOB_STATE_RUNNING}};;) {
    std::vector<JobRecord> page;
    RETURN_IF_ERROR(engine_.Read([&](EngineState& state) {
      return state.store.VisitJobs(filter, [&](JobRecord job) {
        page.push_back(std::move(job));
        return page.size() < kJobsPerLock;
      });
    }));
    RETURN_IF_ERROR(VisitPage(page, visit));
    if (page.size() < kJobsPerLock) return absl::OkStatus();
    filter.before_sequence = page.back().sequence();
  }
}

absl::Status Collector::ForEachEndedJob(absl::Time end, const JobVisitor& visit) {
  for (EndCursor cursor;;) {
    ASSIGN_OR_RETURN(const std::vector<JobRecord> page, engine_.Read([&](EngineState& state) {
      return state.store.ListEndedJobs(/*collected=*/false, end, kJobsPerLock, cursor);
    }));
    RETURN_IF_ERROR(VisitPage(
        page, [&](const JobRecord& job) { return IsFinal(job) ? visit(job) : absl::OkStatus(); }));
    if (page.size() < kJobsPerLock) return absl::OkStatus();
  }
}

absl::Status Collector::ReadAllJobs() {
  RETURN_IF_ERROR(DeleteLeftoverLogs());
  changes_.MoveInto(backlog_);
  backlog_.wants_recount = false;
  first_jobs_.clear();
  const auto is_person = [](const Credential& c) { return c.role != kAgentRole; };
  for (const Credential& c : credentials_.Select(is_person)) first_jobs_[c.name] = c.first_job;
  held_.Clear();
  const auto take = [&](const JobRecord& job) {
    return job.collected() ? absl::OkStatus() : TakeJob(job.id(), JobTrees::Of(job));
  };
  // In this order, so that a job which ends meanwhile is not missed.
  RETURN_IF_ERROR(ForEachUnfinishedJob(take));
  RETURN_IF_ERROR(ForEachEndedJob(absl::InfiniteFuture(), take));
  usage_.ForgetJobsNotIn(held_);
  // After a restore they are void. The store has all that they say, but for whose claims are over.
  std::erase_if(backlog_.jobs, [&](const auto& job) {
    return !job.second.is_collected || held_.HasJob(job.first);
  });
  needs_reading_ = false;
  next_ageing_ = next_listing_ = absl::InfinitePast();
  ::malloc_trim(0);
  return absl::OkStatus();
}

absl::Status Collector::TakeJob(const std::string& id, const JobTrees& job) {
  // The next holder of a name cannot delete the last one's jobs, and so is not charged for them.
  const auto first = first_jobs_.find(job.owner);
  const bool is_orphan = first != first_jobs_.end() && job.sequence < first->second;
  const std::string owner = is_orphan ? job.owner + " (removed)" : job.owner;
  ASSIGN_OR_RETURN(const HeldBlobs::JobBytes files, held_.Update(id, owner, job.trees));
  const int64_t log_bytes = LogBytes(log_folder_ / id);
  usage_.SetJob(id, {owner, job.name, job.sweep_id, job.end_time != absl::InfiniteFuture(), files,
                     log_bytes});
  if (job.was_delivered) deliveries_[id] = absl::Now();
  if (!job.is_collected) return absl::OkStatus();
  const int64_t held_before = held_.bytes();
  LetGo(id, job);
  collected_bytes_ += held_before - held_.bytes() + log_bytes;
  return absl::OkStatus();
}

void Collector::LetGo(const std::string& id, const JobTrees& job) {
  Delete([&] { RemoveAll(log_folder_ / id); });
  for (const std::string& digest : held_.TakeReleased()) NoteUnheld(digest);
  held_.Remove(id);
  // A blob that several of the owner's jobs held was claimed for each, and goes with the last.
  absl::Time& last_use = last_uses_[job.owner];
  last_use = std::max(last_use, ByOwnClock(job.end_time));
  if (const auto delivery = deliveries_.extract(id))
    last_use = std::max(last_use, delivery.mapped());
  const Release release = {last_use, job.is_on_request ? job.owner : ""};
  for (const std::string& digest : held_.TakeReleased()) NoteReleased(digest, release);
  for (const std::string& digest : usage_.ForgetJob(id)) NoteReleased(digest, release);
}

absl::Status Collector::DeleteWhatIsOld() {
  ASSIGN_OR_RETURN(const absl::Time now, clock_.Now());
  absl::Status status;
  if (lifetimes_.Most() != absl::InfiniteDuration()) {
    status = CollectJobs({now - lifetimes_.Most(), lifetimes_.retention ? "older than --retention"
                                                                        : "older than --history"});
  }
  status.Update(DeleteOldRecords(engine_, credentials_, lifetimes_, now, [&] { return GoesOn(); }));
  return status;
}

absl::Status Collector::MakeRoom(bool is_full) {
  const int64_t shortfall = shares_.Shortfall();
  if (shortfall == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const absl::Time now, clock_.Now());
  // A user who fills the disk must not cost the others their old results.
  return CollectJobs({now - lifetimes_.Least(), "old, and room is short", shortfall,
                      is_full ? std::set<std::string>() : shares_.UsersOverShare()});
}

absl::Status Collector::CollectJobs(const Selection& selection) {
  const absl::Time oldest = selection.ended_before;
  std::optional<Pins> pins;
  const auto find_pins = [&] {
    pins = {.sequence =
                engine_.Read([](EngineState& state) { return state.cluster.jobs().last_sequence(); })};
    return ForEachUnfinishedJob([&](const JobRecord& job) {
      AddPins(job, pins->job_ids);
      return absl::OkStatus();
    });
  };
  std::vector<JobRecord> expired;
  std::vector<JobRecord> misplaced;  // In the index, since release 0.1.0 wrote them.
  const int64_t collected_before = collected_bytes_;
  int64_t expected_bytes = 0;  // With `expired`.
  const auto flush = [&]() -> absl::Status {
    const auto place = [&](EngineState& state, absl::Time /*now*/) -> absl::Status {
      if (WasPaused()) return absl::CancelledError();
      for (const JobRecord& job : misplaced) {
        // Its owner may have had it collected meanwhile.
        ASSIGN_OR_RETURN(const JobRecord current, state.FindJob(job.id()));
        IndexJobsEnd(state.store.database(), current);
      }
      return absl::OkStatus();
    };
    if (!misplaced.empty()) RETURN_IF_ERROR(engine_.Write(place));
    misplaced.clear();
    if (expired.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(Collect(std::exchange(expired, {}), selection.reason, *pins));
    RETURN_IF_ERROR(CatchUp());
    expected_bytes = collected_bytes_ - collected_before;
    return absl::OkStatus();
  };
  const absl::Status has_enough = absl::OutOfRangeError("enough room has been freed");
  const absl::Status visited = ForEachEndedJob(oldest, [&](const JobRecord& job) -> absl::Status {
    if (job.collected() || FromProto(job.end_time()) >= oldest) {
      misplaced.push_back(job);
    } else if (selection.owners.empty() || selection.owners.contains(job.owner())) {
      if (!pins) RETURN_IF_ERROR(find_pins());
      if (pins->job_ids.contains(job.id())) return absl::OkStatus();
      expired.push_back(job);
      expected_bytes += usage_.OfJob(job.id());
    }
    if (expired.size() + misplaced.size() >= kJobsPerLock || expected_bytes >= selection.bytes) {
      RETURN_IF_ERROR(flush());
    }
    return expected_bytes >= selection.bytes ? has_enough : absl::OkStatus();
  });
  if (visited != has_enough) RETURN_IF_ERROR(visited);
  return flush();
}

// Of jobs that were marked just before a crash or a pause.
absl::Status Collector::DeleteLeftoverLogs() {
  for (const fs::path& logs : ListFolder(log_folder_)) {
    if (!GoesOn()) return absl::CancelledError();
    const std::string id = logs.filename();
    ASSIGN_OR_RETURN(const int64_t collected, engine_.Read([&](EngineState& state) {
      return state.store.database().Integer("SELECT collected FROM jobs WHERE id = ?", {id});
    }));
    if (collected != 0) Delete([&] { RemoveAll(logs); });
  }
  return absl::OkStatus();
}

absl::Status Collector::Collect(std::vector<JobRecord> jobs, std::string_view reason, Pins& pins) {
  const auto mark = [&](EngineState& state, absl::Time /*now*/) {
    if (WasPaused()) return absl::CancelledError();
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
    for (const JobRecord& job : jobs) changes_.NoteCollected(job, /*is_on_request=*/false);
    return absl::OkStatus();
  };
  absl::Status marked = engine_.Write(mark, note);
  while (absl::IsAborted(marked) && GoesOn()) marked = engine_.Write(mark, note);
  RETURN_IF_ERROR(marked);
  for (const JobRecord& job : jobs) {
    LOG(INFO) << "job " << job.id() << " is " << reason << "; deleting its logs and files";
  }
  return absl::OkStatus();
}

}  // namespace muster
