#include "coordinator/blobs/retention/disk_usage.h"

#include "absl/time/clock.h"
#include "coordinator/blobs/disk_space.h"

namespace muster {
namespace {

constexpr size_t kJobsNamed = 3;
constexpr absl::Duration kRankingLifetime = absl::Seconds(1);

int64_t RoughBytes(const HeldBlobs::JobBytes& files) {
  return std::max(files.largest_tree, files.added);
}

}  // namespace

DiskUsage::Bytes DiskUsage::Of(const std::string& user) const {
  const absl::MutexLock lock(mutex_);
  const auto found = users_.find(user);
  if (found == users_.end()) return {};
  return {found->second.held_bytes + found->second.upload_bytes, found->second.log_bytes};
}

std::vector<std::string> DiskUsage::Users() const {
  const absl::MutexLock lock(mutex_);
  std::vector<std::string> names;
  names.reserve(users_.size());
  for (const auto& [name, user] : users_) names.push_back(name);
  return names;
}

int64_t DiskUsage::OfJob(const std::string& job_id) const {
  const absl::MutexLock lock(mutex_);
  const auto job = jobs_.find(job_id);
  return job == jobs_.end() ? 0 : RoughBytes(job->second.files) + job->second.log_bytes;
}

std::vector<DiskUsage::LargeJob> DiskUsage::Rank(const std::string& user) const {
  absl::flat_hash_map<std::string_view, int64_t> arriving;  // By job id.
  for (const auto& [digest, upload] : uploads_) arriving[upload.payer.job_id] += upload.bytes;
  std::set<std::string_view> unfinished_sweeps;
  for (const auto& [id, job] : jobs_) {
    if (job.owner == user && !job.has_ended) unfinished_sweeps.insert(job.sweep_id);
  }
  std::map<std::string_view, std::pair<LargeJob, HeldBlobs::JobBytes>> groups;
  for (const auto& [id, job] : jobs_) {
    if (job.owner != user) continue;
    const bool is_sweep = !job.sweep_id.empty() && !unfinished_sweeps.contains(job.sweep_id);
    auto& [group, files] = groups[is_sweep ? job.sweep_id : id];
    group.name = is_sweep ? "" : job.name;
    group.has_ended = job.has_ended;
    group.bytes += job.log_bytes + arriving[id];
    files.largest_tree = std::max(files.largest_tree, job.files.largest_tree);
    files.added += job.files.added;
  }
  std::vector<LargeJob> largest;
  for (auto& [id, entry] : groups) {
    auto& [group, files] = entry;
    group.id = id;
    group.bytes += RoughBytes(files);
    largest.push_back(std::move(group));
  }
  std::ranges::stable_sort(largest, std::greater(), &LargeJob::bytes);
  largest.resize(std::min(largest.size(), kJobsNamed));
  // Nobody should be told to delete what would hardly help.
  const int64_t least = largest.empty() ? 0 : largest.front().bytes / 100;
  std::erase_if(largest, [&](const LargeJob& job) { return job.bytes <= least; });
  return largest;
}

std::vector<DiskUsage::LargeJob> DiskUsage::LargestJobs(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  User& user = users_[name];
  if (absl::AbsDuration(absl::Now() - user.ranked_at) > kRankingLifetime) {
    user.largest = Rank(name);
    user.ranked_at = absl::Now();
  }
  return user.largest;
}

void DiskUsage::Charge(const Upload& upload, int sign) {
  users_[upload.payer.user].upload_bytes += sign * upload.bytes;
}

void DiskUsage::NoteUpload(const Payer& payer, const std::string& digest, int64_t bytes) {
  if (payer.user.empty()) return;
  const absl::MutexLock lock(mutex_);
  const auto [upload, is_new] = uploads_.try_emplace(digest);
  if (!is_new) Charge(upload->second, -1);
  upload->second = {payer, RoomFor(bytes), absl::Now()};
  Charge(upload->second, 1);
  if (payer.job_id.empty()) {
    users_[payer.user].last_client = upload->second.time;
  } else {
    jobs_.try_emplace(payer.job_id, Job{.owner = payer.user});  // Before the collector has seen it.
  }
}

void DiskUsage::NoteLog(const Payer& payer, int64_t added_bytes) {
  const absl::MutexLock lock(mutex_);
  Job& job = jobs_.try_emplace(payer.job_id, Job{.owner = payer.user}).first->second;
  job.log_bytes += added_bytes;
  users_[job.owner].log_bytes += added_bytes;
}

void DiskUsage::NoteClient(const std::string& user) {
  const absl::MutexLock lock(mutex_);
  users_[user].last_client = absl::Now();
}

void DiskUsage::NoteRefusal(const std::string& user) {
  const absl::MutexLock lock(mutex_);
  refusals_[user] = absl::Now();
}

void DiskUsage::DropJob(const Job& job) {
  User& user = users_[job.owner];
  user.log_bytes -= job.log_bytes;
  user.ranked_at = absl::InfinitePast();
}

void DiskUsage::SetJob(const std::string& job_id, Job job) {
  const absl::MutexLock lock(mutex_);
  const auto [known, is_new] = jobs_.try_emplace(job_id);
  if (!is_new) DropJob(known->second);
  users_[job.owner].log_bytes += job.log_bytes;
  known->second = std::move(job);
}

std::vector<std::string> DiskUsage::ForgetJob(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  if (const auto job = jobs_.extract(job_id)) DropJob(job.mapped());
  std::vector<std::string> digests;
  for (const auto& [digest, upload] : uploads_) {
    if (upload.payer.job_id == job_id) digests.push_back(digest);
  }
  return digests;
}

void DiskUsage::ForgetJobsNotIn(const HeldBlobs& held) {
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    if (!held.HasJob(id)) DropJob(job);
  }
  absl::erase_if(jobs_, [&](const auto& job) { return !held.HasJob(job.first); });
}

void DiskUsage::SetHeld(const HeldBlobs& held) {
  const std::map<std::string, int64_t> bytes = held.BytesByOwner();
  const absl::MutexLock lock(mutex_);
  for (auto& [name, user] : users_) user.held_bytes = 0;
  for (const auto& [name, count] : bytes) users_[name].held_bytes = count;
  for (auto upload = uploads_.begin(); upload != uploads_.end();) {
    const auto current = upload++;
    if (!held.Contains(KeyOf(current->first))) continue;
    Charge(current->second, -1);
    uploads_.erase(current);
  }
}

void DiskUsage::ForgetUpload(const std::string& digest) {
  const absl::MutexLock lock(mutex_);
  if (const auto upload = uploads_.extract(digest)) Charge(upload.mapped(), -1);
}

std::vector<std::string> DiskUsage::UploadsBefore(absl::Time time) const {
  const absl::MutexLock lock(mutex_);
  std::vector<std::string> digests;
  for (const auto& [digest, upload] : uploads_) {
    if (upload.time < time) digests.push_back(digest);
  }
  return digests;
}

std::map<std::string, DiskUsage::Refusal> DiskUsage::TakeRefusals() {
  const absl::MutexLock lock(mutex_);
  std::map<std::string, Refusal> taken;
  for (const auto& [user, time] : std::exchange(refusals_, {})) taken[user].time = time;
  if (taken.empty()) return taken;
  for (const auto& [digest, upload] : uploads_) {
    const auto refusal = taken.find(upload.payer.user);
    if (refusal != taken.end() && upload.payer.job_id.empty()) {
      refusal->second.digests.push_back(digest);
    }
  }
  return taken;
}

absl::Time DiskUsage::LastClientOf(const std::string& user) const {
  const absl::MutexLock lock(mutex_);
  const auto found = users_.find(user);
  return found == users_.end() ? absl::InfinitePast() : found->second.last_client;
}

}  // namespace muster
