// Marks and sweeps. Between a client's upload and its submit, or an agent's upload and its report,
// no job holds a blob yet. Each of these steps claims the blob, and the sweep honours a claim for a
// day, unless a job that held the blob has ended since, and so has made use of the claim.
#include "coordinator/retention/collector.h"

#include <malloc.h>

#include "absl/log/log.h"
#include "common/files/retention.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/words.h"

namespace muster {
namespace {

constexpr absl::Duration kClaimLifetime = absl::Hours(24);
constexpr size_t kJobsPerLock = 100;

uint64_t KeyOf(const std::string& digest) { return std::stoull(digest.substr(0, 16), nullptr, 16); }

std::set<std::string> TreesOf(const JobRecord& job) {
  std::set<std::string> trees = {job.spec().workdir().tree()};
  const auto add_saved = [&](const v1::SavedCheckpoints& saved) {
    trees.insert(saved.folder_trees().begin(), saved.folder_trees().end());
    for (const v1::Checkpoint& checkpoint : saved.committed()) {
      trees.insert(checkpoint.trees().begin(), checkpoint.trees().end());
    }
  };
  for (const v1::Input& input : job.spec().inputs()) trees.insert(input.tree());
  add_saved(job.checkpoints());
  for (const AttemptRecord& attempt : job.attempts()) {
    add_saved(attempt.resume());
    for (const PartRecord& part : attempt.parts()) {
      trees.insert({part.output_tree(), part.folder_tree()});
    }
    for (const records::PendingCheckpoint& pending : attempt.pending_checkpoints()) {
      for (const auto& [node_index, tree] : pending.trees()) trees.insert(tree);
    }
  }
  std::erase_if(trees, std::not_fn(IsDigest));
  return trees;
}

void AddPins(const JobRecord& job, std::set<std::string>& job_ids) {
  if (!IsFinal(job)) job_ids.insert(job.spec().after().begin(), job.spec().after().end());
}

}  // namespace

Collector::Collector(Engine& engine, const BlobStore& blobs, fs::path log_folder,
                     absl::Duration retention)
    : engine_(engine), blobs_(blobs), log_folder_(std::move(log_folder)), retention_(retention) {
  if (retention != absl::InfiniteDuration()) thread_ = std::thread(&Collector::Run, this);
}

Collector::~Collector() {
  stopping_.Notify();
  if (thread_.joinable()) thread_.join();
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
  do {
    {
      const absl::MutexLock lock(mutex_);
      round_was_paused_ = pauses_ > 0;
    }
    absl::Status status = CollectJobs();
    status.Update(SweepBlobs());
    LOG_IF(WARNING, !status.ok() && !absl::IsCancelled(status))
        << "old files are not being deleted: " << status.message();
    ::malloc_trim(0);
  } while (!stopping_.WaitForNotificationWithTimeout(CollectionInterval(retention_)));
}

absl::Status Collector::ForEachJob(JobFilter filter,
                                   const std::function<absl::Status(const JobRecord&)>& visit) {
  for (;;) {
    std::vector<JobRecord> page;
    RETURN_IF_ERROR(engine_.Read([&](EngineState& state) {
      return state.store.VisitJobs(filter, [&](JobRecord job) {
        page.push_back(std::move(job));
        return page.size() < kJobsPerLock;
      });
    }));
    for (const JobRecord& job : page) {
      if (stopping_.HasBeenNotified() || WasPaused()) return absl::CancelledError();
      RETURN_IF_ERROR(visit(job));
    }
    if (page.size() < kJobsPerLock) return absl::OkStatus();
    filter.before_sequence = page.back().sequence();
  }
}

absl::Time Collector::ByOwnClock(const google::protobuf::Timestamp& time) const {
  return FromProto(time) + (absl::Now() - engine_.Now());
}

absl::Status Collector::CollectJobs() {
  const absl::Time oldest = engine_.Now() - retention_;
  Pins pins;
  std::vector<JobRecord> expired;
  // A job is newer than those that it pins, so it is seen first.
  RETURN_IF_ERROR(ForEachJob({}, [&](const JobRecord& job) {
    pins.sequence = std::max(pins.sequence, job.sequence());
    AddPins(job, pins.job_ids);
    if (job.collected()) {
      Delete([&] { RemoveAll(log_folder_ / job.id()); });  // In case a crash came in between.
    } else if (IsFinal(job) && FromProto(job.end_time()) < oldest &&
               !pins.job_ids.contains(job.id())) {
      expired.push_back(job);
    }
    return expired.size() < kJobsPerLock ? absl::OkStatus()
                                         : Collect(std::exchange(expired, {}), pins);
  }));
  return expired.empty() ? absl::OkStatus() : Collect(std::move(expired), pins);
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
    absl::flat_hash_set<BlobKey> keys;
    for (const std::string& tree : TreesOf(job)) AddContent(tree, keys).IgnoreError();
    for (const BlobKey key : keys) released_[key] = std::max(released_[key], ended);
  }
  return absl::OkStatus();
}

absl::Status Collector::AddContent(const std::string& tree,
                                   absl::flat_hash_set<BlobKey>& keys) const {
  keys.insert(KeyOf(tree));
  const absl::StatusOr<Tree> entries = blobs_.LoadTree(tree);
  // Nobody can reach the content of a list that is lost or damaged. Another failure may pass.
  if (absl::IsNotFound(entries.status()) || absl::IsInvalidArgument(entries.status())) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(entries.status());
  for (const auto& [path, entry] : *entries) {
    if (entry.has_digest()) keys.insert(KeyOf(entry.digest()));
  }
  return absl::OkStatus();
}

absl::Status Collector::SweepBlobs() {
  const absl::Time now = absl::Now();
  // Whoever is uploading may have claimed a released blob before its last job ended.
  absl::Time in_use_since = blobs_.LastActivity() < now - retention_ ? now : absl::InfinitePast();
  absl::Time oldest_claim = now - kClaimLifetime;
  absl::flat_hash_set<BlobKey> loaded;
  absl::flat_hash_set<BlobKey> held;
  RETURN_IF_ERROR(blobs_.CheckFoldersAreThere());
  RETURN_IF_ERROR(ForEachJob({}, [&](const JobRecord& job) {
    if (job.collected()) return absl::OkStatus();
    for (const std::string& tree : TreesOf(job)) {
      if (loaded.insert(KeyOf(tree)).second) RETURN_IF_ERROR(AddContent(tree, held));
    }
    if (!IsRunning(job)) return absl::OkStatus();
    const absl::Time start = ByOwnClock(LastAttempt(job).start_time());
    in_use_since = std::min(in_use_since, start);
    // Its agents could not report while the coordinator was down.
    if (now - started_ < kClaimLifetime) oldest_claim = std::min(oldest_claim, start);
    return absl::OkStatus();
  }));

  int64_t count = 0;
  int64_t bytes = 0;
  const auto sweep = [&](const fs::path& blob) {
    const std::string digest = blob.filename();
    if (!IsDigest(digest) || held.contains(KeyOf(digest))) return;
    const auto release = released_.find(KeyOf(digest));
    const absl::Time claimed_since =
        release == released_.end()
            ? oldest_claim
            : std::max(oldest_claim, std::min(release->second, in_use_since));
    std::optional<int64_t> freed;
    Delete([&] { freed = blobs_.DeleteUnlessClaimedSince(blob, claimed_since); });
    count += freed ? 1 : 0;
    bytes += freed.value_or(0);
  };
  for (const BlobFolder& folder : blobs_.folders()) {
    for (const fs::path& shard : ListFolder(folder.root)) {
      if (stopping_.HasBeenNotified()) return absl::CancelledError();
      std::error_code ignored;
      if (shard.filename().native().size() != 2 || fs::is_symlink(shard, ignored)) continue;
      std::ranges::for_each(ListFolder(shard), sweep);
    }
    SweepPartialUploads(folder);
  }
  absl::erase_if(released_, [&](const auto& release) { return release.second < oldest_claim; });
  LOG_IF(INFO, count > 0) << "deleted " << Count(count, "blob") << " (" << FormatBytes(bytes)
                          << ") that no job holds";
  return absl::OkStatus();
}

void Collector::SweepPartialUploads(const BlobFolder& folder) {
  const absl::Time oldest = absl::Now() - std::max(retention_, kClaimLifetime);
  std::error_code ignored;
  if (fs::is_symlink(folder.incoming(), ignored)) return;
  for (const fs::path& partial : ListFolder(folder.incoming())) {
    const FileStamp stamp = StampOf(partial);
    const std::string name = partial.filename();
    // The others are copies, which nobody takes up again, or are of blobs that have arrived.
    const bool is_resumable = IsDigest(name) && !blobs_.Find(name).ok();
    const absl::Time kept_since = is_resumable ? oldest : absl::Now() - absl::Hours(1);
    if (absl::FromUnixNanos(stamp.modified_nanos) >= kept_since) continue;
    const Fd lock = TryLockPartialFile(partial);
    if (lock.valid()) Delete([&] { ::unlink(partial.c_str()); });
  }
}

}  // namespace muster
