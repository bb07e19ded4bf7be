#include "trainer/loop/reporter.h"

#include <cmath>
#include <format>
#include <iostream>
#include <utility>

#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/training/json.h"
#include "trainer/data/files.h"
#include "trainer/loop/schedule.h"

namespace muster {
namespace {

constexpr int64_t kLinesPerRun = 12;
constexpr int64_t kEventsPerRun = 1000;
constexpr double kMostSecondsBetweenEvents = 1;

// One write in append mode, so that a reader never sees two ranks' lines mixed.
void AppendEvent(const std::string& path, const Json& event) {
  OrThrow(WriteToFile(path, event.dump() + "\n", O_APPEND, 0666));
}

Json NumberOrNull(std::optional<double> number) { return number ? Json(*number) : Json(); }

}  // namespace

Reporter::Reporter(Launch launch) : launch_(std::move(launch)) {}

void Reporter::Planned(const MemoryPlan& plan) const {
  const MemorySettings& settings = plan.settings;
  Emit({{"estimated_memory_bytes", plan.use.device_bytes},
        {"micro_batch_size", settings.micro_batch_size},
        {"gradient_checkpointing", settings.gradient_checkpointing ? 1 : 0},
        {"shard_optimizer", settings.shard_optimizer ? 1 : 0},
        {"offload_optimizer", settings.offload_optimizer ? 1 : 0}});
  Say("memory: " + Describe(plan));
}

void Reporter::Started(const RunDescription& run) {
  run_ = run;
  last_event_time_ = last_work_event_time_ = Clock::now();
  Emit({{"precision", Name(run.precision)}});
  Say(std::format("training {} parameters{} on {} bytes of text for {} steps",
                  run.trained_parameters,
                  run.model.empty() ? "" : std::format(" ({}, {})", run.model, Name(run.method)),
                  run.text_bytes, run.total_steps));
  Say(std::format(
      "{}{} on {}, {}", Name(run.precision), launch_.simulated ? " (simulated)" : "", run.device,
      launch_.world_size == 1 ? "1 rank"
                              : std::format("{} ranks over {}", launch_.world_size, run.backend)));
  if (!launch_.resume_from.empty()) Say(std::format("resuming after step {}", run.steps_done));
}

void Reporter::Stepped(const StepReport& report) {
  const Clock::time_point now = Clock::now();
  const double seconds =
      std::chrono::duration<double>(now - last_event_time_ - report.validation_time).count();
  const bool line_due = IsMilestone(report.step, run_.total_steps, kLinesPerRun);
  const bool event_due = IsMilestone(report.step, run_.total_steps, kEventsPerRun) ||
                         seconds >= kMostSecondsBetweenEvents || report.validation_loss;
  tokens_since_event_ += report.tokens;
  if (!line_due && !event_due) return;
  const double speed = tokens_since_event_ / seconds;
  last_event_time_ = now;

  Json event = {{"step", report.step}, {"total_steps", run_.total_steps}};
  const auto add_metric = [&event](const char* name, double value) {
    if (std::isfinite(value)) event[name] = value;  // JSON has no NaN or infinity.
  };
  add_metric("loss", report.loss);
  add_metric("gradient_norm", report.gradient_norm);
  add_metric("learning_rate", report.learning_rate);
  event["tokens"] = std::exchange(tokens_since_event_, 0);
  add_metric("tokens_per_second", std::round(speed));
  std::string line =
      std::format("step {:{}}/{}  loss {:.3f}  {:7.0f} tokens/s", report.step,
                  std::to_string(run_.total_steps).size(), run_.total_steps, report.loss, speed);
  if (run_.precision == Precision::kFp16) {
    add_metric("loss_scale", report.loss_scale);
    line += std::format("  loss scale {}", report.loss_scale);
  }
  if (run_.precision == Precision::kFp16 || report.skipped_steps > 0) {
    event["skipped_steps"] = report.skipped_steps;
    line += std::format("  skipped {}", report.skipped_steps);
  }
  if (report.validation_loss) {
    add_metric("validation_loss", *report.validation_loss);
    line += std::format("  held-out {:.3f}", *report.validation_loss);
  }
  Emit(event);
  if (line_due) Say(line);
}

void Reporter::Worked(double seconds) {
  if (launch_.world_size == 1 || launch_.events_file.empty()) return;
  work_seconds_ += seconds;
  ++work_steps_;
  if (Clock::now() - last_work_event_time_ < std::chrono::seconds(1)) return;
  last_work_event_time_ = Clock::now();
  const double mean = std::exchange(work_seconds_, 0) / std::exchange(work_steps_, 0);
  AppendEvent(launch_.events_file, {{"rank", launch_.rank}, {"work_seconds", mean}});
}

void Reporter::Saved(const std::string& checkpoint_name) const {
  Emit({{"checkpoint", checkpoint_name}});
}

void Reporter::TellOfRescue(std::string_view state, const std::string& text, int64_t step) const {
  const Json rescue = {
      {"state", state}, {"rank", launch_.rank}, {"step", step}, {"text", PrintableText(text)}};
  // An error of its own would hide the one that it tells of.
  WriteToFile(launch_.events_file, Json{{"rescue", rescue}}.dump() + "\n", O_APPEND, 0666)
      .IgnoreError();
}

void Reporter::Stopped(int64_t step) const {
  Say(std::format("stopped after step {}; checkpoints are in {}", step, launch_.checkpoint_dir));
}

void Reporter::Overflowed(int64_t step) const {
  if (launch_.rank != 0) return;
  Emit({{"overflow", true}});
  std::cerr << std::format(
      "error: the loss or its gradient overflows {} at step {}: lower learning_rate{}\n",
      Name(run_.precision), step,
      run_.precision == Precision::kFp16 ? ", or train in bf16 or fp32" : "");
}

void Reporter::Finished(const Summary& summary) const {
  if (launch_.rank != 0) return;
  Json json = {
      {"initial_validation_loss", NumberOrNull(summary.initial_validation_loss)},
      {"final_validation_loss", NumberOrNull(summary.final_validation_loss)},
      {"steps", run_.total_steps},
      {"precision", Name(run_.precision)},
  };
  if (summary.sample) json["sample"] = PrintableText(*summary.sample);
  ReplaceFile(launch_.output_dir + "/summary.json", json.dump(2) + "\n");
  Emit({{"peak_memory_bytes", summary.peak_memory_bytes}});
  Say("peak memory: " + FormatBytes(summary.peak_memory_bytes));
  // A launcher that names an events file also decides where the outputs end up.
  if (launch_.events_file.empty()) Say("the model is in " + launch_.output_dir);
  if (summary.initial_validation_loss && summary.final_validation_loss) {
    Say(std::format("held-out loss: {:.3f} before, {:.3f} after", *summary.initial_validation_loss,
                    *summary.final_validation_loss));
  }
  if (summary.sample) Say("sample:\n" + PrintableText(*summary.sample));
}

void Reporter::Say(std::string_view line) const {
  if (launch_.rank == 0) SayForNode(line);
}

void Reporter::SayForNode(std::string_view line) const {
  if (launch_.rank == 0 || launch_.local_rank == 0) {
    std::cout << std::string(line) + "\n" << std::flush;
  }
}

void Reporter::Warn(const std::string& warning) const {
  std::cerr << "warning: " + PrintableText(warning) + "\n";
  Emit({{"warning", PrintableText(warning)}});
}

void Reporter::WarnOnce(const std::string& warning) const {
  if (launch_.rank == 0) Warn(warning);
}

void Reporter::Emit(const Json& event) const {
  if (launch_.rank != 0 || launch_.events_file.empty()) return;
  AppendEvent(launch_.events_file, event);
}

}  // namespace muster
