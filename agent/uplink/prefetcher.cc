#include "agent/uplink/prefetcher.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "absl/log/log.h"
#include "common/files/digest.h"

namespace muster {
namespace {

// While it is being fetched, content cannot be evicted to make room for the running jobs.
constexpr int64_t kLeastFreeBytes = kGiB;
constexpr size_t kMostArrivals = 2 * kMostStreams;

// The lowest priority of the best-effort class, as in ioprio_set(2). The idle class could starve an
// attempt that waits for the same file.
void YieldDiskToJobs() {
  constexpr int kOneThread = 1;
  constexpr int kLowestBestEffort = (2 << 13) | 7;
  ::syscall(SYS_ioprio_set, kOneThread, 0, kLowestBestEffort);
}

void LogPrefetch(const std::string& what, const absl::Status& status) {
  LOG(INFO) << (status.ok() ? "prefetched " : "gave up prefetching ") << what
            << (status.ok() ? "" : ": ") << status.message();
}

}  // namespace

void Prefetcher::Follow(const v1::SyncResponse& response) {
  std::set<std::string> wanted(response.prefetch_trees().begin(), response.prefetch_trees().end());
  std::erase_if(wanted, std::not_fn(IsDigest));
  for (const v1::Assignment& assignment : response.assignments()) {
    wanted.erase(assignment.spec().workdir().tree());
    for (const v1::Input& input : assignment.spec().inputs()) wanted.erase(input.tree());
  }
  const absl::MutexLock lock(mutex_);
  wanted_ = std::move(wanted);
  std::erase_if(tried_, [&](const std::string& tree) { return !wanted_.contains(tree); });
  if (wanted_.size() > tried_.size() && !std::exchange(is_running_, true)) {
    std::thread(&Prefetcher::FetchTrees, this).detach();
  }
  FollowArrivals(response);
}

void Prefetcher::FollowArrivals(const v1::SyncResponse& response) {
  size_t running = 0;
  for (auto& [id, arrival] : arrivals_) {
    arrival.is_listed = false;
    running += arrival.is_running ? 1 : 0;
  }
  for (const v1::ArrivingFile& file : response.arriving_files()) {
    if (const auto known = arrivals_.find(file.id()); known != arrivals_.end()) {
      Arrival& arrival = known->second;
      arrival.is_listed = true;
      if (arrival.is_running && !arrival.expectation && IsDigest(file.digest())) {
        arrival.expectation.emplace(cache_.blobs(), file.digest());
      }
    } else if (file.digest().empty() && running++ < kMostArrivals) {
      arrivals_.try_emplace(file.id());
      std::thread(&Prefetcher::FetchArrival, this, file).detach();
    }
  }
  std::erase_if(arrivals_,
                [](const auto& item) { return !item.second.is_listed && !item.second.is_running; });
}

void Prefetcher::FetchTrees() {
  YieldDiskToJobs();
  for (;;) {
    std::string tree;
    {
      const absl::MutexLock lock(mutex_);
      const auto next = std::ranges::mismatch(wanted_, tried_).in1;
      is_running_ = next != wanted_.end();
      if (!is_running_) return;
      tree = *tried_.insert(*next).first;
    }
    const Transfer transfer = TransferWhile([&] { return wanted_.contains(tree); });
    LogPrefetch(tree, cache_.Prefetch(tree, transfer));
    changed_.Notify();
  }
}

void Prefetcher::FetchArrival(const v1::ArrivingFile& file) {
  const auto is_wanted = [&] {
    const Arrival& arrival = arrivals_.at(file.id());
    return arrival.is_listed || arrival.expectation;
  };
  LogPrefetch("the upload " + file.id(), cache_.Prefetch(file, TransferWhile(is_wanted)));
  const absl::MutexLock lock(mutex_);
  arrivals_.at(file.id()).expectation.reset();
  arrivals_.at(file.id()).is_running = false;
}

Transfer Prefetcher::TransferWhile(std::function<bool()> is_wanted) const {
  const auto check = [this, is_wanted = std::move(is_wanted)](int64_t /*bytes*/) {
    if (cache_.FreeBytes() < kLeastFreeBytes) return absl::AbortedError("the disk is nearly full");
    const absl::MutexLock lock(mutex_);
    return is_wanted() ? absl::OkStatus() : absl::AbortedError("it is no longer wanted");
  };
  return {channel_, {.count = check}};
}

}  // namespace muster
