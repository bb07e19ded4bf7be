#include "coordinator/blobs/retention/collector.h"

#include <malloc.h>

#include "absl/log/log.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "coordinator/blobs/disk_space.h"
#include "coordinator/blobs/retention/job_scan.h"

namespace muster {
namespace {

constexpr absl::Duration kRoomCheckInterval = absl::Milliseconds(250);
constexpr absl::Duration kRoundInterval = absl::Seconds(10);
// An agent may begin an upload this long before the coordinator knows of it.
constexpr absl::Duration kReportDelay = absl::Seconds(30);
// While room is short, collecting takes this share of a core at most.
constexpr int kIdleTimesWork = 10;
constexpr absl::Duration kListingInterval = absl::Hours(24);

// When work that began at `start`, and has just ended, may be done again while room is short.
absl::Time AfterRest(absl::Time start) {
  const absl::Time end = absl::Now();
  return end + kRoundInterval + kIdleTimesWork * (end - start);
}

int64_t LogBytes(const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::path& log : ListFolder(folder)) bytes += FileSize(log);
  return bytes;
}

}  // namespace

Collector::Collector(const Surroundings& surroundings, const StateFolder& folder,
                     const Lifetimes& lifetimes)
    : engine_(surroundings.engine),
      changes_(surroundings.changes),
      credentials_(surroundings.credentials),
      blobs_(surroundings.blobs),
      usage_(surroundings.shares.usage()),
      logs_(surroundings.logs),
      lifetimes_(lifetimes),
      expiry_({engine_, changes_, credentials_, surroundings.shares, guard_, surroundings.mirror,
               [this] { return CatchUp(); }},
              lifetimes, folder.retention_clock()),
      thread_(&Collector::Run, this) {}

Collector::~Collector() {
  guard_.stopping().Notify();
  thread_.join();
}

void Collector::Run() {
  absl::Time last_round = absl::InfinitePast();
  absl::Duration rest;
  absl::Status last_status;
  do {
    const absl::Time start = absl::Now();
    const bool is_short = IsRoomShort(blobs_.place().disk());
    if (changes_.TakeUrgency()) hurries_until_ = start + 2 * kClientPause;
    absl::Duration interval = std::min(kRoundInterval, CollectionInterval(lifetimes_.Least()));
    if (is_short || start < hurries_until_) interval = std::min(interval, rest);
    if (start >= last_round && start < last_round + interval) continue;
    needs_reading_ |= guard_.BeginRound();
    if (guard_.WasPaused()) continue;
    const absl::Status status = RunRound(is_short);
    LOG_IF(WARNING, std::exchange(last_status, status) != status && !status.ok() &&
                        !absl::IsCancelled(status))
        << "old files are not being deleted: " << status.message();
    last_round = absl::Now();
    rest = kIdleTimesWork * (last_round - start);
  } while (!guard_.stopping().WaitForNotificationWithTimeout(kRoomCheckInterval));
}

absl::Status Collector::RunRound(bool is_short) {
  RETURN_IF_ERROR(blobs_.place().CheckIsThere());
  const absl::Time start = absl::Now();
  const bool is_full = is_short && !CheckRoom(blobs_.place().disk(), Writer::kNewWork).ok();
  if (needs_reading_) RETURN_IF_ERROR(ReadAllJobs());
  RETURN_IF_ERROR(CatchUp().status());
  const absl::Duration shortest = std::min(lifetimes_.Least(), lifetimes_.history);
  const bool is_ageing = start >= next_ageing_;
  absl::Status expired;
  if (is_ageing) {
    next_ageing_ = start + CollectionInterval(shortest);
    // On a full disk the store may take no change, and blobs must go all the more.
    expired = expiry_.ExpireWhatIsOld();
    RETURN_IF_ERROR(CatchUp().status());
    guard_.Delete([&] { blobs_.claims().Compact(); });
    const absl::Time oldest_claim = start - kClaimLifetime;
    std::erase_if(deliveries_, [&](const auto& item) { return item.second < oldest_claim; });
    for (const std::string& digest : usage_.UploadsBefore(oldest_claim))
      sweeper_.NoteUnheld(digest);
    needs_reading_ |= !held_.IsExact();
  }
  const bool lists = start >= next_listing_ || (is_full && start >= next_listing_if_full_);
  if (lists) {
    const absl::Time listing_start = absl::Now();
    RETURN_IF_ERROR(held_.Heal());
    RETURN_IF_ERROR(sweeper_.NoteAllUnheld());
    next_listing_ = absl::Now() + std::min(shortest / 4, kListingInterval);
    next_listing_if_full_ = AfterRest(listing_start);
  }
  if (lists || is_ageing) sweeper_.SweepPartialUploads(is_full);
  const auto sweep = [&] {
    sweeper_.Sweep({is_short, is_full, absl::Now() < hurries_until_, oldest_upload_});
  };
  sweep();
  if (!lifetimes_.retention && start >= next_search_for_room_) {
    const absl::Time search_start = absl::Now();
    expired.Update(expiry_.MakeRoom(is_full));
    // Some file systems take a while to show what has been freed.
    next_search_for_room_ = AfterRest(search_start);
    sweep();
  }
  return expired;
}

absl::Status Collector::ReadAllJobs() {
  RETURN_IF_ERROR(DeleteLeftoverLogs());
  changes_.MoveInto(backlog_);
  backlog_.wants_recount = false;
  first_jobs_.clear();
  const auto is_person = [](const Credential& c) { return c.role != Role::kAgent; };
  for (const Credential& c : credentials_.Select(is_person)) first_jobs_[c.name] = c.first_job;
  held_.Clear();
  const auto take = [&](const JobRecord& job) -> absl::Status {
    return job.collected() ? absl::OkStatus() : TakeJob(job.id(), JobTrees::Of(job)).status();
  };
  // In this order, so that a job which ends meanwhile is not missed.
  RETURN_IF_ERROR(ForEachUnfinishedJob(engine_, guard_, take));
  RETURN_IF_ERROR(ForEachEndedJob(engine_, guard_, absl::InfiniteFuture(), take));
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

// Of jobs that were marked just before a crash or a pause.
absl::Status Collector::DeleteLeftoverLogs() {
  ASSIGN_OR_RETURN(const std::set<std::string> job_ids, logs_.Jobs());
  for (const std::string& id : job_ids) {
    if (!guard_.GoesOn()) return absl::CancelledError();
    ASSIGN_OR_RETURN(const int64_t collected, engine_.Read([&](EngineState& state) {
      return state.store.database().Integer("SELECT collected FROM jobs WHERE id = ?", {id});
    }));
    if (collected != 0) guard_.Delete([&] { logs_.Remove(id); });
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Collector::CatchUp() {
  const absl::Time now = absl::Now();
  std::map<std::string, absl::Time> upload_starts;
  // As of one moment, so that an upload is either under way or in a record.
  RETURN_IF_ERROR(engine_.Read([&](EngineState& state) {
    changes_.MoveInto(backlog_);
    oldest_upload_ = absl::InfiniteFuture();
    for (const auto& [name, node] : state.cluster.nodes().not_lost()) {
      const absl::Time start = UploadStartOn(*node);
      oldest_upload_ = std::min(oldest_upload_, start);
      if (start < now) upload_starts[name] = start;
    }
    return absl::OkStatus();
  }));
  needs_reading_ |= backlog_.wants_recount;
  const auto is_collected = [](const auto& job) { return job.second.is_collected; };
  // The job that goes may be the one whose upload brought another's lost listing back.
  if (std::ranges::any_of(backlog_.jobs, is_collected)) RETURN_IF_ERROR(held_.Heal());
  int64_t freed_bytes = 0;
  for (auto job = backlog_.jobs.begin(); job != backlog_.jobs.end();) {
    ASSIGN_OR_RETURN(const int64_t bytes, TakeJob(job->first, job->second));
    freed_bytes += bytes;
    job = backlog_.jobs.erase(job);
  }
  const std::vector<std::string> unclaimed =
      blobs_.claims().EndForNodes([&](const std::string& node) {
        BlobClaims::NodeUploads uploads = {upload_starts.try_emplace(node, now).first->second,
                                           std::move(backlog_.reported[node])};
        std::erase_if(uploads.trees, [&](const std::string& tree) { return held_.IsLost(tree); });
        return uploads;
      });
  backlog_.reported.clear();
  for (const std::string& digest : unclaimed) sweeper_.NoteUnheld(digest);
  for (const std::string& digest : held_.TakeReleased()) sweeper_.NoteUnheld(digest);
  usage_.SetHeld(held_);
  for (const auto& [user, refusal] : usage_.TakeRefusals()) {
    for (const std::string& digest : refusal.digests) {
      sweeper_.NoteReleased(digest, {refusal.time, user});
    }
  }
  return freed_bytes;
}

absl::StatusOr<int64_t> Collector::TakeJob(const std::string& id, const JobTrees& job) {
  // The next holder of a name cannot delete the last one's jobs, and so is not charged for them.
  const auto first = first_jobs_.find(job.owner);
  const bool is_orphan = first != first_jobs_.end() && job.sequence < first->second;
  const std::string owner = is_orphan ? job.owner + " (removed)" : job.owner;
  ASSIGN_OR_RETURN(const HeldBlobs::JobBytes files, held_.Update(id, owner, job.trees));
  const int64_t log_bytes = LogBytes(logs_.folder() / id);
  usage_.SetJob(id, {owner, job.name, job.sweep_id, job.end_time != absl::InfiniteFuture(), files,
                     log_bytes});
  if (job.was_delivered) deliveries_[id] = absl::Now();
  if (!job.is_collected) return 0;
  const int64_t held_before = held_.bytes();
  LetGo(id, job);
  return held_before - held_.bytes() + log_bytes;
}

void Collector::LetGo(const std::string& id, const JobTrees& job) {
  guard_.Delete([&] { logs_.Remove(id); });
  for (const std::string& digest : held_.TakeReleased()) sweeper_.NoteUnheld(digest);
  held_.Remove(id);
  // A blob that several of the owner's jobs held was claimed for each, and goes with the last.
  absl::Time& last_use = last_uses_[job.owner];
  last_use = std::max(last_use, ByOwnClock(job.end_time));
  if (const auto delivery = deliveries_.extract(id)) {
    last_use = std::max(last_use, delivery.mapped());
  }
  const BlobSweeper::Release release = {last_use, job.is_on_request ? job.owner : ""};
  for (const std::string& digest : held_.TakeReleased()) sweeper_.NoteReleased(digest, release);
  for (const std::string& digest : usage_.ForgetJob(id)) sweeper_.NoteReleased(digest, release);
}

absl::Time Collector::UploadStartOn(const LiveNode& node) const {
  absl::Time start = absl::InfiniteFuture();
  const auto add = [&](absl::Time time) { start = std::min(start, time - kReportDelay); };
  for (const auto& [id, own] : node.parts) {
    const AttemptRecord& attempt = LastAttempt(*own.job);
    const PartRecord& part = attempt.parts(own.node_index);
    if (Reached(part, v1::ATTEMPT_PHASE_SAVED)) continue;
    add(absl::Now());
    // Nobody knows when its last snapshot began, or which files a lost listing had.
    if (part.phase() == v1::ATTEMPT_PHASE_ENDED || !node.is_connected() ||
        held_.IsLost(part.folder_tree())) {
      add(ByOwnClock(FromProto(attempt.start_time())));
    }
    for (const records::PendingCheckpoint& pending : attempt.pending_checkpoints()) {
      add(ByOwnClock(FromProto(pending.time())));
    }
  }
  return start;
}

}  // namespace muster
