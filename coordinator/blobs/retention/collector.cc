// A blob goes once no job holds it and nobody claims it. A round looks only at what jobs and claims
// have let go of since the one before. The jobs that still have files are read only at the start
// and after a pause, and the blobs are listed daily, for strays.
//
// Between a client's upload and its submit, or an agent's upload and its report, only a claim keeps
// a blob. A client's lasts a day, unless a job that held the blob has ended since, and so has made
// use of it. An agent's lasts for as long as its upload may.
#include "coordinator/blobs/retention/collector.h"

#include "absl/log/log.h"
#include "common/files/retention.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/words.h"
#include "coordinator/blobs/disk_space.h"

namespace muster {
namespace {

constexpr absl::Duration kRoomCheckInterval = absl::Milliseconds(250);
constexpr absl::Duration kRoundInterval = absl::Seconds(10);
// While there is room, a blob stays for this long, for whoever has just read a record that held it.
constexpr absl::Duration kGrace = absl::Seconds(30);
// An agent may begin an upload this long before the coordinator knows of it.
constexpr absl::Duration kReportDelay = absl::Seconds(30);
// While room is short, collecting takes this share of a core at most.
constexpr int kIdleTimesWork = 10;
constexpr absl::Duration kListingInterval = absl::Hours(24);
// A client that is between its upload and its submit is heard from at least this often.
constexpr absl::Duration kClientPause = absl::Seconds(5);

}  // namespace

Collector::Collector(const Surroundings& surroundings, const StateFolder& folder,
                     const Lifetimes& lifetimes)
    : engine_(surroundings.engine),
      changes_(surroundings.changes),
      credentials_(surroundings.credentials),
      blobs_(surroundings.blobs),
      shares_(surroundings.shares),
      usage_(shares_.usage()),
      log_folder_(folder.logs()),
      lifetimes_(lifetimes),
      clock_(engine_, folder.root / "retention-clock"),
      held_(blobs_),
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
    if (changes_.TakeUrgency()) hurries_until_ = start + 2 * kClientPause;
    absl::Duration interval = std::min(kRoundInterval, CollectionInterval(lifetimes_.Least()));
    if (is_short || start < hurries_until_) interval = std::min(interval, rest);
    if (start >= last_round && start < last_round + interval) {
      continue;
    }
    {
      const absl::MutexLock lock(mutex_);
      needs_reading_ |= round_was_paused_;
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
  if (needs_reading_) RETURN_IF_ERROR(ReadAllJobs());
  RETURN_IF_ERROR(CatchUp());
  const absl::Duration shortest = std::min(lifetimes_.Least(), lifetimes_.history);
  const bool is_ageing = start >= next_ageing_;
  absl::Status collected;
  if (is_ageing) {
    next_ageing_ = start + CollectionInterval(shortest);
    // On a full disk the store may take no change, and blobs must go all the more.
    collected = DeleteWhatIsOld();
    RETURN_IF_ERROR(CatchUp());
    Delete([&] { blobs_.claims().Compact(); });
    const absl::Time oldest_claim = start - kClaimLifetime;
    std::erase_if(deliveries_, [&](const auto& item) { return item.second < oldest_claim; });
    for (const std::string& digest : usage_.UploadsBefore(oldest_claim)) NoteUnheld(digest);
    needs_reading_ |= !held_.IsExact();
  }
  const bool lists = start >= next_listing_ || (is_full && start >= next_listing_if_full_);
  if (lists) {
    const absl::Time listing_start = absl::Now();
    RETURN_IF_ERROR(held_.Heal());
    RETURN_IF_ERROR(ListUnheldBlobs());
    const absl::Time end = absl::Now();
    next_listing_ = end + std::min(shortest / 4, kListingInterval);
    next_listing_if_full_ = end + kRoundInterval + kIdleTimesWork * (end - listing_start);
  }
  if (lists || is_ageing) {
    for (const BlobFolder& folder : blobs_.folders()) SweepPartialUploads(folder, is_full);
  }
  DeleteUnheldBlobs(is_short, is_full);
  if (!lifetimes_.retention && start >= next_search_for_room_) {
    const absl::Time search_start = absl::Now();
    collected.Update(MakeRoom(is_full));
    const absl::Time end = absl::Now();
    // Some file systems take a while to show what has been freed.
    next_search_for_room_ = end + kRoundInterval + kIdleTimesWork * (end - search_start);
    DeleteUnheldBlobs(is_short, is_full);
  }
  return collected;
}

absl::Time Collector::ByOwnClock(absl::Time time) const {
  return time + (absl::Now() - engine_.Now());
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

absl::Status Collector::CatchUp() {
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
  for (auto job = backlog_.jobs.begin(); job != backlog_.jobs.end();) {
    RETURN_IF_ERROR(TakeJob(job->first, job->second));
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
  for (const std::string& digest : unclaimed) NoteUnheld(digest);
  for (const std::string& digest : held_.TakeReleased()) NoteUnheld(digest);
  usage_.SetHeld(held_);
  for (const auto& [user, refusal] : usage_.TakeRefusals()) {
    for (const std::string& digest : refusal.digests) NoteReleased(digest, {refusal.time, user});
  }
  return absl::OkStatus();
}

void Collector::NoteUnheld(const std::string& digest) {
  if (held_.Contains(KeyOf(digest))) return;
  unheld_[digest] = absl::Now() + std::min(kGrace, CollectionInterval(lifetimes_.Least()));
}

void Collector::NoteReleased(const std::string& digest, const Release& release) {
  if (held_.Contains(KeyOf(digest))) return;
  NoteUnheld(digest);
  if (!release.requester.empty() || release.claims_since > absl::Now() - kClaimLifetime) {
    released_[KeyOf(digest)] = release;
  }
}

void Collector::DeleteUnheldBlobs(bool is_short, bool is_full) {
  if (unheld_.empty()) return;
  const absl::Time now = absl::Now();
  const absl::Time oldest_claim = now - kClaimLifetime;
  const absl::Duration retention = lifetimes_.Least();
  // Whoever is uploading may have claimed a released blob before its last job ended.
  const bool is_quiet = !released_.empty() && blobs_.LastActivity() < now - retention;
  const auto is_gone = [&](const std::string& digest, absl::Time due) {
    const auto found = released_.find(KeyOf(digest));
    const Release* release = found == released_.end() ? nullptr : &found->second;
    const bool is_requested = release != nullptr && !release->requester.empty();
    const bool is_urgent = is_short || (is_requested && now < hurries_until_);
    if ((due > now && !is_urgent) || stopping_.HasBeenNotified()) return false;
    BlobClaims::Terms terms = {oldest_claim, oldest_upload_,
                               /*honours_downloads=*/!is_full && !is_requested};
    const bool has_no_client =
        is_requested ? usage_.LastClientOf(release->requester) < now - kClientPause : is_quiet;
    if (release != nullptr && has_no_client) {
      terms.clients_since = std::max(oldest_claim, release->claims_since);
    }
    for (const BlobFolder& folder : blobs_.folders()) {
      const fs::path blob = folder.PathOf(digest);
      if (std::error_code ignored; fs::is_symlink(blob.parent_path(), ignored)) continue;
      std::optional<int64_t> freed;
      Delete([&] { freed = blobs_.claims().DeleteUnlessClaimed(blob, terms); });
      deleted_.count += freed ? 1 : 0;
      deleted_.bytes += freed.value_or(0);
    }
    if (blobs_.Find(digest).ok()) return false;
    if (blobs_.PartialBytes(digest) == 0) {
      usage_.ForgetUpload(digest);
    } else if (is_short || is_requested) {
      if (blobs_.claims().IsClaimedByNode(digest)) return false;
      DeletePartialUpload(blobs_.folders().front().PartialOf(digest));
    }
    return true;
  };
  absl::erase_if(unheld_, [&](const auto& item) {
    const BlobKey key = KeyOf(item.first);
    if (!held_.Contains(key) && !is_gone(item.first, item.second)) return false;
    released_.erase(key);
    return true;
  });
  for (auto& [digest, due] : unheld_) {
    if (due <= now) due = now + std::min(kGrace, CollectionInterval(retention));
  }
  if (deleted_.count == 0 || now < deleted_.logged + CollectionInterval(retention)) return;
  LOG(INFO) << "deleted " << Count(deleted_.count, "blob") << " (" << FormatBytes(deleted_.bytes)
            << ") that no job holds";
  deleted_ = {.logged = now};
}

void Collector::DeletePartialUpload(const fs::path& partial) {
  if (std::error_code ignored; fs::is_symlink(partial.parent_path(), ignored)) return;
  const Fd lock = TryLockPartialFile(partial);
  if (!lock.valid()) return;
  Delete([&] {
    ::unlink(partial.c_str());
    const std::string name = partial.filename();
    if (IsDigest(name) && !blobs_.Find(name).ok()) usage_.ForgetUpload(name);
  });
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
    if (absl::FromUnixNanos(stamp.modified_nanos) < kept_since) DeletePartialUpload(partial);
  }
}

}  // namespace muster
