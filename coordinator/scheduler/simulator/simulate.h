// Runs one policy on a workload, and sums up what became of the jobs.
#pragma once

#include <vector>

#include "coordinator/scheduler/simulator/replay.h"

namespace muster::simulator {

// In seconds.
struct Spread {
  double mean = 0;
  double p95 = 0;
};

struct Outcome {
  Strategy strategy;
  History history;
  std::vector<double> completions;  // Ascending; of the jobs that ended, at their limits too.
  Spread completion;
  Spread waiting;
  int timed_out = 0;
  int unfinished = 0;
  // The share of the GPUs that were held until the last arrival; or until the end, if all the jobs
  // arrive at once.
  double utilisation = 0;
  // Jain's index, from near 0 to 1, of the pace of each user's jobs against having the fastest
  // cards to themselves. With one user it compares the jobs.
  double fairness = 0;
};

// The best of the strategies: the one that lets the most jobs finish, and then soonest on average.
Outcome Simulate(const Cluster& cluster, const Workload& workload, const Assumptions& assumptions,
                 const std::vector<Strategy>& strategies);

}  // namespace muster::simulator
