#include "coordinator/core/nodes/path_probes.h"

namespace muster {
namespace {

// From a client's plan, through its upload, to its submit; the nodes are asked again otherwise.
constexpr absl::Duration kPathMemory = absl::Minutes(1);

}  // namespace

void PathProbes::Want(const std::vector<std::string>& paths, absl::Time now) {
  for (const std::string& path : paths) {
    if (wanted_.insert_or_assign(path, now).second) nodes_.TellAll();
  }
}

void PathProbes::AskAfresh(const std::vector<std::string>& paths, absl::Time now) {
  Want(paths, now);
  const auto is_doubted = [&](const auto& answer) {
    return !answer.second && std::ranges::count(paths, answer.first) > 0;
  };
  for (const auto& [name, node] : nodes_.not_lost()) {
    std::map<std::string, bool> answers = node->paths;
    if (!node->is_connected() || std::erase_if(answers, is_doubted) == 0) continue;
    nodes_.SetPaths(*node, std::move(answers));
    nodes_.Tell(name);
  }
}

bool PathProbes::HasAnswersFor(const std::vector<std::string>& paths) const {
  return std::ranges::all_of(nodes_.not_lost(), [&](const auto& entry) {
    const LiveNode& node = *entry.second;
    const auto is_answered = [&](const std::string& path) { return node.paths.contains(path); };
    return !node.is_connected() || std::ranges::all_of(paths, is_answered);
  });
}

void PathProbes::Expire(const scheduler::Queue& queue, absl::Time now) {
  if (wanted_.empty()) return;
  for (const auto& [shape, jobs] : queue.shapes()) Want(shape.software.paths, now);
  const auto is_old = [&](const auto& entry) { return now - entry.second > kPathMemory; };
  if (std::erase_if(wanted_, is_old) == 0) return;
  const auto is_unwanted = [&](const auto& answer) { return !wanted_.contains(answer.first); };
  for (auto& [name, node] : nodes_.all()) {
    std::map<std::string, bool> answers = node.paths;
    if (std::erase_if(answers, is_unwanted) > 0) nodes_.SetPaths(node, std::move(answers));
  }
  nodes_.TellAll();
}

void PathProbes::AddTo(v1::SyncResponse& message) const {
  for (const auto& [path, time] : wanted_) message.add_wanted_paths(path);
}

void PathProbes::TakeAnswers(LiveNode& node, const v1::SyncRequest& report) {
  std::map<std::string, bool> answers = node.paths;
  for (const auto& [path, is_there] : report.paths()) {
    if (wanted_.contains(path)) answers[path] = is_there;
  }
  if (answers != node.paths) nodes_.SetPaths(node, std::move(answers));
}

}  // namespace muster
