// Cluster: what it asks of agents beside their attempts: to look for paths, and to serve Exec.
#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/text/words.h"
#include "coordinator/core/cluster.h"

namespace muster {
namespace {

// From a client's plan, through its upload, to its submit; the nodes are asked again otherwise.
constexpr absl::Duration kPathMemory = absl::Minutes(1);

}  // namespace

void Cluster::TellAllNodes() {
  for (const auto& [name, node] : nodes_not_lost_) nodes_to_tell_.insert(name);
}

void Cluster::SetPaths(LiveNode& node, std::map<std::string, bool> paths) {
  scheduler::Software software = *node.idle.software;
  software.paths = node.paths = std::move(paths);
  node.idle.software = fleet_.AddSoftware(std::move(software));
  RefreshFleet(node);
}

void Cluster::WantPaths(const std::vector<std::string>& paths, absl::Time now) {
  for (const std::string& path : paths) {
    if (wanted_paths_.insert_or_assign(path, now).second) TellAllNodes();
  }
}

void Cluster::AskForPaths(const std::vector<std::string>& paths, absl::Time now) {
  WantPaths(paths, now);
  const auto is_doubted = [&](const auto& answer) {
    return !answer.second && std::ranges::count(paths, answer.first) > 0;
  };
  for (const auto& [name, node] : nodes_not_lost_) {
    std::map<std::string, bool> answers = node->paths;
    if (node->session == 0 || std::erase_if(answers, is_doubted) == 0) continue;
    SetPaths(*node, std::move(answers));
    nodes_to_tell_.insert(name);
  }
}

bool Cluster::HasAnswersFor(const std::vector<std::string>& paths) const {
  return std::ranges::all_of(nodes_not_lost_, [&](const auto& entry) {
    const LiveNode& node = *entry.second;
    const auto is_answered = [&](const std::string& path) { return node.paths.contains(path); };
    return node.session == 0 || std::ranges::all_of(paths, is_answered);
  });
}

void Cluster::ForgetUnwantedPaths(absl::Time now) {
  if (wanted_paths_.empty()) return;
  for (const auto& [shape, line] : queue_.lines()) WantPaths(shape.software.paths, now);
  const auto is_old = [&](const auto& entry) { return now - entry.second > kPathMemory; };
  if (std::erase_if(wanted_paths_, is_old) == 0) return;
  for (auto& [name, node] : nodes_) {
    if (node.paths.empty()) continue;
    std::map<std::string, bool> answers = node.paths;
    std::erase_if(answers,
                  [&](const auto& answer) { return !wanted_paths_.contains(answer.first); });
    SetPaths(node, std::move(answers));
  }
  TellAllNodes();
}

absl::StatusOr<std::string> Cluster::OfferExec(const std::string& exec_id, const JobRecord& job,
                                               int rank) {
  const auto not_running = [&](std::string_view why) {
    return ApiError(v1::ERROR_REASON_JOB_NOT_RUNNING,
                    absl::StrCat("job ", job.id(), " ", why, ", and exec needs a running rank"));
  };
  if (!IsRunning(job)) return not_running(IsFinal(job) ? "has ended" : "is still waiting");
  const AttemptRecord& attempt = LastAttempt(job);
  for (int i = 0; i < attempt.parts_size(); ++i) {
    const v1::NodeShare& share = attempt.placement().nodes(i);
    if (rank < share.first_rank() || rank >= share.first_rank() + share.ranks()) continue;
    if (Reached(attempt.parts(i), v1::ATTEMPT_PHASE_ENDED)) return not_running("is ending");
    if (nodes_.at(share.node()).session == 0) return not_running("is on a node that is away");
    // A rank's first output can arrive before the report that it runs, so the agent decides.
    execs_[exec_id] = {share.node(), attempt.id()};
    nodes_to_tell_.insert(share.node());
    return share.node();
  }
  return ApiError(
      v1::ERROR_REASON_INVALID_REQUEST,
      absl::StrCat("job ", job.id(), " has no rank ", rank, "; it has ",
                   Count(attempt.placement().world_size(), "rank"), ", counted from 0"));
}

void Cluster::WithdrawExec(const std::string& exec_id) {
  if (const auto exec = execs_.extract(exec_id)) nodes_to_tell_.insert(exec.mapped().first);
}

}  // namespace muster
