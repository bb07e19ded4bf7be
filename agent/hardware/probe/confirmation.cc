#include "agent/hardware/probe/confirmation.h"

#include <algorithm>

#include "agent/hardware/probe/verdicts.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr int kRepeatsOfUnevenRuns = 2;

v1::Device Judged(v1::Device device, const v1::Measurement& measurement) {
  ApplyMeasurement(measurement, device);
  return device;
}

bool SameVerdicts(const v1::Device& a, const v1::Device& b) {
  return a.fault() == b.fault() && std::ranges::equal(a.precisions(), b.precisions());
}

// Whether the best rates, which noise touches least, call for a verdict that some round blocks.
bool IsUneven(const v1::Device& device, const v1::Measurement& run) {
  const auto fp32 = run.precisions().find(Name(Precision::kFp32));
  if (fp32 == run.precisions().end() || fp32->second.gflops() <= 0) return false;
  v1::Measurement steady = run;
  for (auto& [name, measured] : *steady.mutable_precisions()) {
    measured.set_lowest_speedup(measured.gflops() / fp32->second.gflops());
    measured.set_highest_speedup(measured.lowest_speedup());
  }
  return !SameVerdicts(Judged(device, run), Judged(device, steady));
}

v1::MeasuredPrecision Combine(const v1::MeasuredPrecision& a, const v1::MeasuredPrecision& b) {
  if (a.correct() != b.correct()) {
    v1::MeasuredPrecision right = a.correct() ? a : b;
    right.set_problem("failed in one of two runs of the probe: " + (a.correct() ? b : a).problem());
    return right;
  }
  v1::MeasuredPrecision both = a;
  both.set_gflops(std::max(a.gflops(), b.gflops()));
  both.set_lowest_speedup(std::min(a.lowest_speedup(), b.lowest_speedup()));
  both.set_highest_speedup(std::max(a.highest_speedup(), b.highest_speedup()));
  return both;
}

}  // namespace

absl::StatusOr<v1::Measurement> MeasureUntilSure(
    const v1::Device& device, absl::FunctionRef<absl::StatusOr<v1::Measurement>()> run) {
  int repeats_left = kRepeatsOfUnevenRuns;
  const auto run_evenly = [&] {
    absl::StatusOr<v1::Measurement> result = run();
    while (result.ok() && IsUneven(device, *result) && repeats_left-- > 0) result = run();
    return result;
  };
  ASSIGN_OR_RETURN(v1::Measurement first, run_evenly());
  if (SameVerdicts(device, Judged(device, first))) return first;
  ASSIGN_OR_RETURN(v1::Measurement second, run_evenly());
  if (!second.error().empty()) return second;
  for (auto& [name, measured] : *first.mutable_precisions()) {
    measured = Combine(measured, (*second.mutable_precisions())[name]);
  }
  first.set_runs(first.runs() + second.runs());
  return first;
}

}  // namespace muster
