// Says how a run goes: in lines for people on stdout, and in events and summary.json for programs.
#pragma once

#include <chrono>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "common/precision/precision.h"
#include "common/training/memory_plan.h"
#include "trainer/distributed/launch.h"

namespace muster {

struct RunDescription {
  std::string model = {};  // Empty for `tiny`.
  Method method = Method::kFull;
  int64_t trained_parameters = 0;
  int64_t text_bytes = 0;
  int64_t steps_done = 0;
  int64_t total_steps = 0;
  Precision precision = Precision::kFp32;
  std::string device = {};
  std::string backend = {};
};

struct StepReport {
  int64_t step = 0;
  int64_t tokens = 0;  // Of all ranks, without padding.
  double loss = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
  double loss_scale = 1;
  int64_t skipped_steps = 0;
  std::optional<double> validation_loss = {};
  std::chrono::steady_clock::duration validation_time = {};  // Left out of the speed.
};

struct Summary {
  std::optional<double> initial_validation_loss;
  std::optional<double> final_validation_loss;
  std::optional<std::string> sample;  // Any bytes.
  int64_t peak_memory_bytes = 0;
};

// Silent on every rank but 0, apart from warnings, downloads and its time for a step. Any thread
// may call what is const.
class Reporter {
 public:
  explicit Reporter(Launch launch);

  void Say(std::string_view line) const;
  void SayForNode(std::string_view line) const;  // From one rank of each node.
  void Warn(const std::string& warning) const;
  void WarnOnce(const std::string& warning) const;  // Of what all ranks know.

  void Planned(const MemoryPlan& plan) const;
  void Started(const RunDescription& run);
  void Stepped(const StepReport& report);
  void Worked(double seconds);  // From every rank, for each step.
  void Saved(const std::string& checkpoint_name) const;
  // From any rank and thread. As Event::Rescue.
  void TellOfRescue(std::string_view state, const std::string& text = "", int64_t step = 0) const;
  void Stopped(int64_t step) const;
  void Overflowed(int64_t step) const;
  void Finished(const Summary& summary) const;

 private:
  using Clock = std::chrono::steady_clock;

  void Emit(const nlohmann::ordered_json& event) const;

  Launch launch_;
  RunDescription run_;
  int64_t tokens_since_event_ = 0;
  Clock::time_point last_event_time_;
  double work_seconds_ = 0;  // Since the last such event.
  int64_t work_steps_ = 0;
  Clock::time_point last_work_event_time_;
};

}  // namespace muster
