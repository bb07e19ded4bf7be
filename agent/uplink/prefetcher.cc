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

// The lowest priority of the best-effort class, as in ioprio_set(2). The idle class could starve an
// attempt that waits for the same file.
void YieldDiskToJobs() {
  constexpr int kOneThread = 1;
  constexpr int kLowestBestEffort = (2 << 13) | 7;
  ::syscall(SYS_ioprio_set, kOneThread, 0, kLowestBestEffort);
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
    std::thread(&Prefetcher::Run, this).detach();
  }
}

void Prefetcher::Run() {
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
    const Transfer transfer(channel_,
                            {.count = [&](int64_t /*bytes*/) { return CheckIsWanted(tree); }});
    const absl::Status status = cache_.Prefetch(tree, transfer);
    LOG(INFO) << (status.ok() ? "prefetched " : "gave up prefetching ") << tree
              << (status.ok() ? "" : ": ") << status.message();
    changed_.Notify();
  }
}

absl::Status Prefetcher::CheckIsWanted(const std::string& tree) const {
  if (cache_.FreeBytes() < kLeastFreeBytes) return absl::AbortedError("the disk is nearly full");
  const absl::MutexLock lock(mutex_);
  return wanted_.contains(tree) ? absl::OkStatus() : absl::AbortedError("it is no longer wanted");
}

}  // namespace muster
