#include "trainer/probe/rounds.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace muster {
namespace {

// A product this long saturates any device, and one of twice the size still takes only 40 ms.
constexpr double kSaturatingSeconds = 0.005;
constexpr double kTrialSeconds = 0.04;
constexpr int kTriesPerSize = 3;
constexpr int kTrialsPerRound = 2;
constexpr int kMostRepeats = 200;
// For a clock too coarse to have ticked.
constexpr double kLeastSeconds = 1e-6;

// Either way a matrix takes at most 128 MiB.
int LargestSize(Precision precision) {
  return MatmulBenchmark::kLargestSize / (precision == Precision::kFp32 ? 2 : 1);
}

double Time(MatmulBenchmark& benchmark, Precision precision, ProbeFigures& figures) {
  ProbeFigures::PerPrecision& own = figures[precision];
  figures.in_progress = precision;
  const MatmulBenchmark::Trial trial = benchmark.Multiply(precision, own.size, own.repeats);
  figures.in_progress.reset();
  if (std::isnan(trial.error) || trial.error > own.error) own.error = trial.error;
  return std::max(trial.seconds, kLeastSeconds);
}

// Each precision gets a size of its own, since an emulated one can be 100 times slower than fp32.
void ChooseWork(MatmulBenchmark& benchmark, Precision precision, ProbeFigures& figures) {
  ProbeFigures::PerPrecision& own = figures[precision];
  own.repeats = 1;
  for (own.size = MatmulBenchmark::kSmallestSize;; own.size *= 2) {
    const bool can_grow = own.size < LargestSize(precision);
    // The first product of a size may also load its kernel, so a slow one proves nothing.
    double best = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kTriesPerSize && !(can_grow && best < kSaturatingSeconds); ++i) {
      best = std::min(best, Time(benchmark, precision, figures));
    }
    if (can_grow && best < kSaturatingSeconds) continue;
    own.repeats = std::clamp<int>(std::lround(kTrialSeconds / best), 1, kMostRepeats);
    return;
  }
}

}  // namespace

void RunProbeRounds(MatmulBenchmark& benchmark, ProbeFigures& figures) {
  // fp32 goes first: if the device cannot run anything, no 16-bit precision gets the blame.
  std::vector<Precision> order;
  for (const Precision precision : {Precision::kFp32, Precision::kBf16, Precision::kFp16}) {
    if (figures[precision].skipped) continue;
    order.push_back(precision);
    ChooseWork(benchmark, precision, figures);
  }
  // Taking turns exposes all precisions to the same load and heat. Noise only ever slows a trial,
  // so the best one stands for its round.
  for (int trial = 0; trial < kProbeRounds * kTrialsPerRound; ++trial) {
    for (const Precision precision : order) {
      ProbeFigures::PerPrecision& own = figures[precision];
      const double operations = 2 * std::pow(own.size, 3) * own.repeats;
      double& best = own.gflops[trial / kTrialsPerRound];
      best = std::max(best, operations / Time(benchmark, precision, figures) / 1e9);
    }
  }
}

}  // namespace muster
