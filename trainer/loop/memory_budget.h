// The memory plan that all ranks follow, and its way down after one of them has run out.
#pragma once

#include <cstdint>
#include <string>

#include "common/training/memory_plan.h"
#include "trainer/loop/reporter.h"

namespace muster {

// Ranks that make the same calls hold the same plan.
class MemoryBudget {
 public:
  // Throws if the run is clearly too large. `reporter` must outlive this object.
  MemoryBudget(Workload workload, int64_t available_bytes, const Reporter& reporter);

  // Throws if the options allow nothing smaller.
  void StepDown();

  const MemorySettings& settings() const { return plan_.settings; }

 private:
  std::string Advice() const;

  Workload workload_;
  TrainerOptions given_;
  const Reporter& reporter_;
  MemoryPlan plan_;
};

}  // namespace muster
