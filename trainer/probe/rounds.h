// The probe's method: which products to time, and in which order.
#pragma once

#include <array>
#include <optional>

#include "trainer/probe/probe.h"

namespace muster {

inline constexpr int kProbeRounds = 5;

// Plain data, so that it can live in memory that two processes share.
struct ProbeFigures {
  struct PerPrecision {
    bool skipped = false;  // Set by the caller.
    int size = 0;
    int repeats = 0;
    double error = 0;  // The worst of any trial.
    std::array<double, kProbeRounds> gflops = {};
  };

  PerPrecision& operator[](Precision precision) { return all[static_cast<int>(precision)]; }

  std::array<PerPrecision, std::size(kPrecisionsBestFirst)> all;
  std::optional<Precision> in_progress;  // What to blame if RunProbeRounds does not return.
};

void RunProbeRounds(MatmulBenchmark& benchmark, ProbeFigures& figures);

}  // namespace muster
