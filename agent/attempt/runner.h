#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <thread>

#include "agent/attempt/state.h"

namespace muster {

// Takes this node's part of one attempt through its steps (steps/steps.h), on a thread of its own.
// Thread-safe.
class Runner {
 public:
  // With `adopted`, it takes over the ranks that an earlier agent launched in `folder`.
  Runner(AgentContext& context, const v1::Assignment& assignment, const AttemptFolder& folder,
         std::optional<LaunchRecord> adopted, Handovers earlier);
  // Only once IsFinished().
  ~Runner() { thread_.join(); }

  AttemptControl& control() { return control_; }
  // For the job's next attempt, once this one is dismissed.
  std::shared_ptr<Handover> HandOver() const { return handover_.lock(); }
  std::string JobId() const { return control_.assignment()->job_id(); }
  bool IsFinished() const { return is_finished_; }

 private:
  AttemptControl control_;
  AttemptState attempt_;
  const std::weak_ptr<Handover> handover_ = attempt_.handover;
  std::atomic<bool> is_finished_ = false;
  std::thread thread_;
};

}  // namespace muster
