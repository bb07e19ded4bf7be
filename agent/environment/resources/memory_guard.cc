#include "agent/environment/resources/memory_guard.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "agent/supervisor/oom_score.h"
#include "agent/supervisor/process_tree.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr absl::Duration kMemoryInterval = absl::Seconds(1);
constexpr absl::Duration kLately = absl::Seconds(10);
constexpr int kPausesPerMemoryLook = 50;  // So that looking takes 2% of a core at most.

// Without mapped files, which the kernel can drop. A page that forked workers share counts for each
// of them, unless `divides`, which makes the kernel walk the page tables.
int64_t BytesHeldBy(const std::vector<pid_t>& processes, bool divides) {
  int64_t kib = 0;
  for (const pid_t process : processes) {
    const std::string rollup = divides ? supervisor::ReadProcFile(process, "smaps_rollup") : "";
    if (const std::optional<int64_t> own = supervisor::NumberAfter(rollup, "\nPss_Anon:")) {
      kib += *own + supervisor::NumberAfter(rollup, "\nPss_Shmem:").value_or(0);
      continue;
    }
    const std::string status = supervisor::ReadProcFile(process, "status");
    kib += supervisor::NumberAfter(status, "\nRssAnon:").value_or(0) +
           supervisor::NumberAfter(status, "\nRssShmem:").value_or(0);
  }
  return kib * kKiB;
}

}  // namespace

MemoryGuard::MemoryGuard(const UsageRegistry& attempts)
    : attempts_(attempts), thread_(kMemoryInterval, [this] { return Poll(); }) {}

bool MemoryGuard::WasCrowdedOut(const std::string& mark) {
  const RevertToSelf agent;
  Look();
  const absl::MutexLock lock(mutex_);
  return !last_above_share_.empty() && !last_above_share_.contains(mark);
}

absl::Duration MemoryGuard::Poll() {
  const absl::Time start = SteadyNow();
  Look();
  return std::clamp(kPausesPerMemoryLook * (SteadyNow() - start), kMemoryInterval, kLately / 2);
}

void MemoryGuard::Look() {
  const std::vector<AttemptUsage> attempts = attempts_.List();
  std::vector<std::vector<pid_t>> processes;
  std::vector<int64_t> excess;
  for (const AttemptUsage& attempt : attempts) {
    const Impersonation owner(attempt.ids);
    const std::vector<pid_t>& own = processes.emplace_back(supervisor::WithRankMark(attempt.mark));
    const bool may_be_above = BytesHeldBy(own, /*divides=*/false) > attempt.memory_share_bytes;
    excess.push_back(may_be_above ? BytesHeldBy(own, /*divides=*/true) - attempt.memory_share_bytes
                                  : 0);
  }
  const int usual = supervisor::RanksOomScore();
  for (size_t i = 0; i < attempts.size(); ++i) {
    const Impersonation owner(attempts[i].ids);
    const bool is_first = excess[i] > 0 && excess[i] == std::ranges::max(excess);
    for (const pid_t process : processes[i]) {
      supervisor::SetOomScore(process, is_first ? supervisor::kHighestOomScore : usual);
    }
  }
  const absl::Time now = SteadyNow();
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < attempts.size(); ++i) {
    if (excess[i] > 0) last_above_share_[attempts[i].mark] = now;
  }
  std::erase_if(last_above_share_, [&](const auto& entry) { return now - entry.second > kLately; });
}

}  // namespace muster
