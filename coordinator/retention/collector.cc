// A blob goes once no job holds it and nobody claims it. A round looks only at what jobs and claims
// have let go of since the one before. The blobs, and the jobs that still have files, are read at
// the start and then hourly.
//
// Between a client's upload and its submit, or an agent's upload and its report, only a claim keeps
// a blob. A client's lasts a day, unless a job that held the blob has ended since, and so has made
// use of it. An agent's lasts for as long as its upload may.
#include "coordinator/retention/collector.h"

#include <malloc.h>

#include "absl/log/log.h"
#include "common/files/retention.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/words.h"
#include "coordinator/store/disk_space.h"

namespace muster {
namespace {

constexpr size_t kJobsPerLock = 100;
constexpr absl::Duration kRoomCheckInterval = absl::Milliseconds(250);
constexpr absl::Duration kRoundInterval = absl::Seconds(10);
// While there is room, a blob stays for this long, for whoever has just read a record that held it.
constexpr absl::Duration kGrace = absl::Seconds(30);
// An agent may begin an upload this long before the coordinator knows of it.
constexpr absl::Duration kReportDelay = absl::Seconds(30);
// While room is short, collecting takes this share of a core at most.
constexpr int kIdleTimesWork = 10;

void AddPins(const JobRecord& job, std::set<std::string>& job_ids) {
  if (!IsFinal(job)) job_ids.insert(job.spec().after().begin(), job.spec().after().end());
}

}  // namespace

Collector::Collector(Engine& engine, JobChanges& changes, Credentials& credentials,
                     const BlobStore& blobs, fs::path log_folder, const Lifetimes& lifetimes)
    : engine_(engine),
      changes_(changes),
      credentials_(credentials),
      blobs_(blobs),
      log_folder_(std::move(log_folder)),
      retention_(lifetimes.retention),
      history_(lifetimes.history),
      held_(blobs),
      thread_(&Collector::Run, this) {}

Collector::~Collector() {
  stopping_.Notify();
  thread_.join();
}

Collector::Pause::Pause(Collector& collector) : collector_(collector) {
  const absl::MutexLock lock(collector_.mutex_);
  ++collector_.pauses_;
  collector_.round_was_paused_ = true;
}

Collector::Pause::~Pause() {
  const absl::MutexLock lock(collector_.mutex_);
  --collector_.pauses_;
}

void Collector::Delete(const std::function<void()>& remove) {
  const absl::MutexLock lock(mutex_);
  if (!round_was_paused_ && engine_.CheckLeading().ok()) remove();
}

bool Collector::WasPaused() {
  const absl::MutexLock lock(mutex_);
  return round_was_paused_;
}

void Collector::Run() {
  absl::Time last_round = absl::InfinitePast();
  absl::Duration rest;
  absl::Status last_status;
  do {
    const absl::Time start = absl::Now();
    const bool is_short = IsRoomShort(blobs_.folders().front().root);
    const absl::Duration usual = std::min(kRoundInterval, CollectionInterval(retention_));
    if (start >= last_round && start < last_round + (is_short ? std::min(rest, usual) : usual)) {
      continue;
    }
    {
      const absl::MutexLock lock(mutex_);
      if (round_was_paused_) next_reading_ = absl::InfinitePast();
      round_was_paused_ = pauses_ > 0;
      if (round_was_paused_) continue;
    }
    const absl::Status status = RunRound(is_short);
    LOG_IF(WARNING, std::exchange(last_status, status) != status && !status.ok() &&
                        !absl::IsCancelled(status))
        << "old files are not being deleted: " << status.message();
    last_round = absl::Now();
    rest = kIdleTimesWork * (last_round - start);
  } while (!stopping_.WaitForNotificationWithTimeout(kRoomCheckInterval));
}

absl::Status Collector::RunRound(bool is_short) {
  RETURN_IF_ERROR(blobs_.CheckFoldersAreThere());
  const absl::Time start = absl::Now();
  const bool is_full = is_short && !CheckRoom(blobs_.folders().front().root, Writer::kNewWork).ok();
  const bool reads_all = start >= next_reading_;
  absl::Status collected;
  if (reads_all) {
    // On a full disk the store may take no change, and blobs must go all the more.
    if (retention_ != absl::InfiniteDuration()) collected = CollectJobs();
    if (next_reading_ == absl::InfinitePast()) collected.Update(DeleteLeftoverLogs());
    collected.Update(DeleteOldRecords(engine_, credentials_, {retention_, history_}, [&] {
      return !stopping_.HasBeenNotified() && !WasPaused();
    }));
    RETURN_IF_ERROR(ReadAllJobs());
    next_reading_ = absl::Now() + CollectionInterval(std::min(retention_, history_));
    Delete([&] { blobs_.claims().Compact(); });
    absl::erase_if(released_, [&](const auto& job) { return job.second < start - kClaimLifetime; });
  }
  RETURN_IF_ERROR(CatchUp());
  if (reads_all || (is_full && start >= next_listing_)) {
    const absl::Time listing_start = absl::Now();
    RETURN_IF_ERROR(ListUnheldBlobs());
    for (const BlobFolder& folder : blobs_.folders()) SweepPartialUploads(folder, is_full);
    next_listing_ = absl::Now() + kRoundInterval + kIdleTimesWork * (absl::Now() - listing_start);
  }
  DeleteUnheldBlobs(is_short, is_full);
  if (reads_all) ::malloc_trim(0);
  return collected;
}

absl::Status Collector::VisitPage(const std::vector<JobRecord>& page, const JobVisitor& visit) {
  for (const JobRecord& job : page) {
    if (stopping_.HasBeenNotified() || WasPaused()) return absl::CancelledError();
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

absl::Time Collector::ByOwnClock(const google::protobuf::Timestamp& time) const {
  return FromProto(time) + (absl::Now() - engine_.Now());
}

absl::Status Collector::CollectJobs() {
  const absl::Time oldest = engine_.Now() - retention_;
  Pins pins = {.sequence = engine_.Read(
                   [](EngineState& state) { return state.cluster.last_job_sequence(); })};
  RETURN_IF_ERROR(ForEachUnfinishedJob([&](const JobRecord& job) {
    AddPins(job, pins.job_ids);
    return absl::OkStatus();
  }));
  std::vector<JobRecord> expired;
  std::vector<JobRecord> misplaced;  // In the index, since release 0.1.0 wrote them.
  const auto flush = [&]() -> absl::Status {
    RETURN_IF_ERROR(engine_.Write([&](EngineState& state, absl::Time /*now*/) {
      if (WasPaused()) return absl::CancelledError();
      for (const JobRecord& job : misplaced) IndexJobsEnd(state.store.database(), job);
      return absl::OkStatus();
    }));
    misplaced.clear();
    return expired.empty() ? absl::OkStatus() : Collect(std::exchange(expired, {}), pins);
  };
  RETURN_IF_ERROR(ForEachEndedJob(oldest, [&](const JobRecord& job) {
    if (job.collected() || FromProto(job.end_time()) >= oldest) {
      misplaced.push_back(job);
    } else if (!pins.job_ids.contains(job.id())) {
      expired.push_back(job);
    }
    return expired.size() + misplaced.size() < kJobsPerLock ? absl::OkStatus() : flush();
  }));
  return flush();
}

// Of jobs that were marked just before a crash or a pause.
absl::Status Collector::DeleteLeftoverLogs() {
  for (const fs::path& logs : ListFolder(log_folder_)) {
    if (stopping_.HasBeenNotified() || WasPaused()) return absl::CancelledError();
    const std::string id = logs.filename();
    ASSIGN_OR_RETURN(const int64_t collected, engine_.Read([&](EngineState& state) {
      return state.store.database().Integer("SELECT collected FROM jobs WHERE id = ?", {id});
    }));
    if (collected != 0) Delete([&] { RemoveAll(logs); });
  }
  return absl::OkStatus();
}

absl::Status Collector::Collect(std::vector<JobRecord> jobs, Pins& pins) {
  const auto mark = [&](EngineState& state, absl::Time /*now*/) {
    if (WasPaused()) return absl::CancelledError();
    const int64_t seen = pins.sequence;
    RETURN_IF_ERROR(state.store.VisitJobs({}, [&](const JobRecord& newer) {
      pins.sequence = std::max(pins.sequence, newer.sequence());
      AddPins(newer, pins.job_ids);
      return newer.sequence() > seen;
    }));
    // A job from this same commit is not in the store yet.
    if (pins.sequence < state.cluster.last_job_sequence()) return absl::AbortedError("");
    std::erase_if(jobs, [&](const JobRecord& job) { return pins.job_ids.contains(job.id()); });
    for (JobRecord& job : jobs) {
      job.set_collected(true);
      state.store.PutJob(job);
    }
    return absl::OkStatus();
  };
  absl::Status marked = engine_.Write(mark);
  while (absl::IsAborted(marked) && !stopping_.HasBeenNotified()) marked = engine_.Write(mark);
  RETURN_IF_ERROR(marked);
  for (const JobRecord& job : jobs) {
    LOG(INFO) << "job " << job.id() << " is older than --retention; deleting its logs and files";
    Delete([&] { RemoveAll(log_folder_ / job.id()); });
    const absl::Time ended = ByOwnClock(job.end_time());
    if (ended < absl::Now() - kClaimLifetime) continue;
    const auto release = [&](const std::string& digest) {
      absl::Time& time = released_[KeyOf(digest)];
      time = std::max(time, ended);
    };
    for (const HeldTree& tree : TreesOf(job)) {
      release(tree.digest);
      const Tree files = LoadHeldFiles(tree, blobs_).value_or(Tree());
      for (const auto& [path, entry] : files) release(entry.digest());
    }
  }
  return absl::OkStatus();
}

absl::Status Collector::ReadAllJobs() {
  // The store has all of these, and after a restore they are void.
  changes_.MoveInto(backlog_);
  backlog_.jobs.clear();
  std::set<std::string> unfinished;
  RETURN_IF_ERROR(ForEachUnfinishedJob([&](const JobRecord& job) {
    unfinished.insert(job.id());
    return absl::OkStatus();
  }));
  held_.StartOver(unfinished);
  const auto update = [&](const JobRecord& job) {
    return held_.Update(job.id(), JobTrees::Of(job));
  };
  // In this order, so that a job which ends meanwhile is not missed.
  RETURN_IF_ERROR(ForEachUnfinishedJob(update));
  return ForEachEndedJob(absl::InfiniteFuture(), update);
}

absl::Status Collector::ListUnheldBlobs() {
  const auto look_at = [&](const fs::path& path) {
    const std::string digest = path.stem();
    if (!IsDigest(digest)) return;
    const bool is_held = held_.Contains(KeyOf(digest));
    if (!path.has_extension() && !is_held) unheld_.try_emplace(digest, absl::Now());
    // While it is a job's only copy, its owner may want to rescue what is left.
    if (path.extension() == kDamagedSuffix && (!is_held || blobs_.Find(digest).ok())) {
      Delete([&] { ::unlink(path.c_str()); });
    }
  };
  for (const BlobFolder& folder : blobs_.folders()) {
    for (const fs::path& shard : ListFolder(folder.root)) {
      if (stopping_.HasBeenNotified()) return absl::CancelledError();
      std::error_code ignored;
      if (shard.filename().native().size() != 2 || fs::is_symlink(shard, ignored)) continue;
      std::ranges::for_each(ListFolder(shard), look_at);
    }
  }
  return absl::OkStatus();
}

absl::Time Collector::UploadStartOn(const std::string& node, const Cluster& cluster) const {
  absl::Time start = absl::InfiniteFuture();
  const auto add = [&](absl::Time time) { start = std::min(start, time - kReportDelay); };
  for (const JobRecord* job : cluster.JobsOn(node)) {
    const AttemptRecord& attempt = LastAttempt(*job);
    for (int i = 0; i < attempt.parts_size(); ++i) {
      const PartRecord& part = attempt.parts(i);
      if (NodeOf(attempt, i) != node || Reached(part, v1::ATTEMPT_PHASE_SAVED)) continue;
      add(absl::Now());
      // Nobody knows when its last snapshot began, or which files a lost listing had.
      if (part.phase() == v1::ATTEMPT_PHASE_ENDED || !cluster.IsConnected(node) ||
          held_.IsLost(part.folder_tree())) {
        add(ByOwnClock(attempt.start_time()));
      }
      for (const records::PendingCheckpoint& pending : attempt.pending_checkpoints()) {
        add(ByOwnClock(pending.time()));
      }
    }
  }
  return start;
}

absl::Status Collector::CatchUp() {
  const absl::Time now = absl::Now();
  std::map<std::string, absl::Time> upload_starts;
  // As of one moment, so that an upload is either under way or in a record.
  RETURN_IF_ERROR(engine_.Read([&](EngineState& state) {
    changes_.MoveInto(backlog_);
    oldest_upload_ = absl::InfiniteFuture();
    for (const scheduler::Node* node : state.cluster.NodesNotLost()) {
      const absl::Time start = UploadStartOn(node->name, state.cluster);
      oldest_upload_ = std::min(oldest_upload_, start);
      if (start < now) upload_starts[node->name] = start;
    }
    return absl::OkStatus();
  }));
  for (auto job = backlog_.jobs.begin(); job != backlog_.jobs.end();) {
    RETURN_IF_ERROR(held_.Update(job->first, job->second));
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
  const absl::Time due = now + std::min(kGrace, CollectionInterval(retention_));
  const auto note = [&](const std::string& digest) {
    if (!held_.Contains(KeyOf(digest))) unheld_[digest] = due;
  };
  std::ranges::for_each(unclaimed, note);
  std::ranges::for_each(held_.TakeReleased(), note);
  return absl::OkStatus();
}

void Collector::DeleteUnheldBlobs(bool is_short, bool is_full) {
  if (unheld_.empty()) return;
  const absl::Time now = absl::Now();
  const absl::Time oldest_claim = now - kClaimLifetime;
  // Whoever is uploading may have claimed a released blob before its last job ended.
  const bool is_quiet = !released_.empty() && blobs_.LastActivity() < now - retention_;
  // Returns whether the blob needs no further look.
  const auto sweep = [&](const auto& item) {
    const std::string& digest = item.first;
    if (held_.Contains(KeyOf(digest))) return true;
    if ((item.second > now && !is_short) || stopping_.HasBeenNotified()) return false;
    BlobClaims::Terms terms = {oldest_claim, oldest_upload_, /*honours_downloads=*/!is_full};
    if (const auto release = released_.find(KeyOf(digest));
        is_quiet && release != released_.end()) {
      terms.clients_since = std::max(oldest_claim, release->second);
    }
    for (const BlobFolder& folder : blobs_.folders()) {
      const fs::path blob = folder.PathOf(digest);
      if (std::error_code ignored; fs::is_symlink(blob.parent_path(), ignored)) continue;
      std::optional<int64_t> freed;
      Delete([&] { freed = blobs_.claims().DeleteUnlessClaimed(blob, terms); });
      deleted_.count += freed ? 1 : 0;
      deleted_.bytes += freed.value_or(0);
    }
    return !blobs_.Find(digest).ok();
  };
  absl::erase_if(unheld_, sweep);
  for (auto& [digest, due] : unheld_) {
    if (due <= now) due = now + std::min(kGrace, CollectionInterval(retention_));
  }
  if (deleted_.count == 0 || now < deleted_.logged + CollectionInterval(retention_)) return;
  LOG(INFO) << "deleted " << Count(deleted_.count, "blob") << " (" << FormatBytes(deleted_.bytes)
            << ") that no job holds";
  deleted_ = {.logged = now};
}

void Collector::SweepPartialUploads(const BlobFolder& folder, bool is_full) {
  const absl::Time oldest = absl::Now() - kClaimLifetime;
  std::error_code ignored;
  if (fs::is_symlink(folder.incoming(), ignored)) return;
  for (const fs::path& partial : ListFolder(folder.incoming())) {
    const FileStamp stamp = StampOf(partial);
    const std::string name = partial.filename();
    // The others are copies, which nobody takes up again, or are of blobs that have arrived.
    const bool is_resumable = IsDigest(name) && !blobs_.Find(name).ok();
    absl::Time kept_since = is_resumable ? oldest : absl::Now() - absl::Hours(1);
    // A client that was refused for lack of room has given up, but an agent tries again.
    if (is_full && !(is_resumable && blobs_.claims().IsClaimedByNode(name))) {
      kept_since = absl::Now() - kGrace;
    }
    if (absl::FromUnixNanos(stamp.modified_nanos) >= kept_since) continue;
    const Fd lock = TryLockPartialFile(partial);
    if (lock.valid()) Delete([&] { ::unlink(partial.c_str()); });
  }
}

}  // namespace muster
