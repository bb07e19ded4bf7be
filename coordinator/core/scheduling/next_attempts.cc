#include "coordinator/core/scheduling/next_attempts.h"

#include <ranges>

#include "coordinator/core/jobs/attempt.h"
#include "coordinator/core/jobs/verdict.h"
#include "coordinator/core/scheduling/job_info.h"
#include "coordinator/scheduler/explain/lookahead.h"

namespace muster {
namespace {

// Bounds a tick when a large part of the fleet goes at once.
constexpr int kJobsPerTick = 256;

}  // namespace

void NextAttempts::Tick(absl::Time now, Reconciler reconcile) {
  const scheduler::State state = dispatcher_.state();
  const auto& nominations = state.running.nominations();
  for (const auto& [sequence, kept] : nominations) {
    Hint(jobs_.At(kept.start.job_id).record, kept.start.placement);
  }
  std::vector<LiveJob*> placeable;
  if (const std::vector<Candidate> candidates = FindCandidates(now); !candidates.empty()) {
    scheduler::Lookahead lookahead(state, now);
    for (const auto& [job, missing_node] : candidates | std::views::take(kJobsPerTick)) {
      if (nominations.contains(job->record.sequence())) continue;
      scheduler::Job waiting = dispatcher_.AsWaiting(job->record, now);
      scheduler::Shape shape = *waiting.shape;
      shape.avoided_node = missing_node;
      waiting.shape = std::make_shared<const scheduler::Shape>(std::move(shape));
      const std::optional<scheduler::Placement> next = lookahead.Place(std::move(waiting));
      if (!next) continue;
      Hint(job->record, *next);
      placeable.push_back(job);
    }
  }
  // A job with nowhere else to go gains nothing by this, and might lose what those nodes hold.
  for (LiveJob* job : placeable) {
    const std::vector<int> dead = DeadNodesOf(*job, now);
    for (const int node_index : dead) AbandonPart(job->record, node_index, "went down", now);
    if (!dead.empty()) reconcile(*job);
  }
  PublishHints();
}

std::vector<NextAttempts::Candidate> NextAttempts::FindCandidates(absl::Time now) {
  std::vector<Candidate> candidates;
  std::set<std::string_view> found;
  const auto is_wanted = [](const JobRecord& job) {
    return !job.stop_requested() && !job.timed_out();
  };
  for (const LiveNode* node : failure_detector_.FindMissing(now)) {
    for (const auto& [id, part] : node->parts) {
      if (part.held != nullptr && is_wanted(*part.job) && found.insert(id).second) {
        candidates.push_back({&jobs_.At(id), node->id});
      }
    }
  }
  // The loss of such a node would outrank the failure that has used up the job's restarts.
  const auto is_away = [&](const v1::NodeShare& share) {
    return !nodes_.At(share.node()).is_connected();
  };
  for (LiveJob* job : jobs_.Running()) {
    const JobRecord& record = job->record;
    const AttemptRecord& attempt = LastAttempt(record);
    if (attempt.stop() != v1::STOP_MODE_UNSPECIFIED && is_wanted(record) &&
        !found.contains(record.id()) &&
        (MayTryAgain(record) || std::ranges::any_of(attempt.placement().nodes(), is_away))) {
      candidates.push_back({job});
    }
  }
  return candidates;
}

std::vector<int> NextAttempts::DeadNodesOf(const LiveJob& job, absl::Time now) const {
  const AttemptRecord& attempt = LastAttempt(job.record);
  std::map<int, absl::Time> closings;
  std::vector<int> closed;
  for (int i = 0; i < attempt.parts_size(); ++i) {
    const LiveNode& node = nodes_.At(NodeOf(attempt, i));
    if (Reached(attempt.parts(i), v1::ATTEMPT_PHASE_ENDED)) continue;
    if (!failure_detector_.IsClosed(node, now)) continue;
    closings[i] = *node.closed_at;
    closed.push_back(i);
  }
  return job.peer_loss.ShowsDead(attempt, closings) ? closed : std::vector<int>();
}

void NextAttempts::Hint(const JobRecord& job, const scheduler::Placement& next) {
  const std::vector<std::string> trees = CacheableTreesOf(job.spec());
  if (trees.empty()) return;
  for (const scheduler::Share& share : next.shares) {
    const scheduler::Node& node = nodes_.fleet().nodes()[share.node];
    const LiveNode* live = nodes_.Find(node.name);
    if (live != nullptr && !live->parts.contains(job.id()) &&
        nodes_.MayCacheFor(*live, job.owner())) {
      hints_[node.name].insert(trees.begin(), trees.end());
    }
  }
}

void NextAttempts::PublishHints() {
  for (const std::string& name : std::exchange(hinted_, {})) hints_.try_emplace(name);
  for (auto& [name, trees] : std::exchange(hints_, {})) {
    LiveNode* node = nodes_.Find(name);
    if (node == nullptr) continue;
    if (!trees.empty()) hinted_.insert(name);
    nodes_.SetPrefetchTrees(*node, std::move(trees));
  }
}

}  // namespace muster
