// Says how a run goes: in lines for people on stdout, and in events and summary.json for programs.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "common/precision/precision.h"
#include "trainer/launch.h"

namespace muster {

struct RunDescription {
  int64_t parameters = 0;
  int64_t text_bytes = 0;
  int64_t tokens_per_step = 0;
  int64_t steps_done = 0;
  int64_t total_steps = 0;
  Precision precision = Precision::kFp32;
  std::string device = {};
  std::string backend = {};
};

struct StepReport {
  int64_t step = 0;
  double loss = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
  double loss_scale = 1;
  int64_t skipped_steps = 0;
  std::optional<double> validation_loss = {};
};

struct Summary {
  std::optional<double> initial_validation_loss;
  std::optional<double> final_validation_loss;
  std::string sample;  // Any bytes.
};

// Silent on every rank but 0.
class Reporter {
 public:
  explicit Reporter(Launch launch);

  void Started(const RunDescription& run);
  void Stepped(const StepReport& report);
  void Saved(const std::string& checkpoint_name) const;
  void Stopped(int64_t step) const;
  void Overflowed(int64_t step) const;
  void Finished(const Summary& summary) const;

 private:
  using Clock = std::chrono::steady_clock;

  void Say(const std::string& line) const;
  void Emit(const std::string& event) const;

  Launch launch_;
  RunDescription run_;
  int64_t last_event_step_ = 0;
  Clock::time_point last_event_time_;
};

}  // namespace muster
