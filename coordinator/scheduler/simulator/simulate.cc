#include "coordinator/scheduler/simulator/simulate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace muster::simulator {
namespace {

// Sorts the values. The percentile is by nearest rank.
Spread SpreadOf(std::vector<double>& values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  return {std::accumulate(values.begin(), values.end(), 0.0) / count,
          values[static_cast<size_t>(std::ceil(0.95 * count)) - 1]};
}

double JainsIndex(const std::vector<double>& values) {
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return squares > 0 ? sum * sum / (squares * values.size()) : 1;
}

double Fairness(const Workload& workload, const History& history, double top_speed) {
  std::vector<double> paces;
  std::map<std::string_view, std::pair<double, int>> by_user;
  for (size_t i = 0; i < workload.jobs.size(); ++i) {
    const Fate& fate = history.fates[i];
    if (fate.completion <= 0 || fate.timed_out) continue;
    paces.push_back(workload.jobs[i].work / top_speed / fate.completion);
    auto& [sum, count] = by_user[workload.jobs[i].user];
    sum += paces.back();
    ++count;
  }
  if (by_user.size() > 1) {
    paces.clear();
    for (const auto& [user, total] : by_user) paces.push_back(total.first / total.second);
  }
  return JainsIndex(paces);
}

Outcome Measure(const scheduler::Fleet& fleet, const Workload& workload, Outcome outcome) {
  const History& history = outcome.history;
  std::vector<double> waits;
  for (const Fate& fate : history.fates) {
    outcome.timed_out += fate.timed_out ? 1 : 0;
    outcome.unfinished += fate.completion < 0 ? 1 : 0;
    if (fate.completion < 0) continue;
    outcome.completions.push_back(fate.completion);
    waits.push_back(std::max(fate.completion - fate.held, 0.0));
  }
  outcome.completion = SpreadOf(outcome.completions);
  outcome.waiting = SpreadOf(waits);
  double gpus = 0;
  double top_speed = 0;
  for (const scheduler::Node& node : fleet.nodes()) {
    gpus += node.gpus.size();
    for (const auto& gpu : node.gpus)
      top_speed = std::max(top_speed, fleet.speed(gpu.device_class));
  }
  if (const double span = workload.jobs.back().arrival; span > 0) {
    outcome.utilisation = history.while_arriving / (gpus * span);
  } else if (history.makespan > 0) {
    outcome.utilisation = std::accumulate(history.by_class.begin(), history.by_class.end(), 0.0) /
                          (gpus * history.makespan);
  }
  outcome.fairness = Fairness(workload, history, top_speed);
  return outcome;
}

}  // namespace

Outcome Simulate(const Cluster& cluster, const Workload& workload, const Assumptions& assumptions,
                 const std::vector<Strategy>& strategies) {
  const auto cost = [](const Outcome& outcome) {
    return std::pair(outcome.unfinished + outcome.timed_out, outcome.completion.mean);
  };
  std::optional<Outcome> best;
  for (const Strategy& strategy : strategies) {
    Outcome outcome = Measure(cluster.fleet, workload,
                              {strategy, Replay(cluster, workload, assumptions, strategy)});
    if (!best || cost(outcome) < cost(*best)) best = std::move(outcome);
  }
  return *std::move(best);
}

}  // namespace muster::simulator
