#include "trainer/loop/train.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <future>
#include <optional>
#include <stdexcept>
#include <utility>

#include "common/training/memory_estimate.h"
#include "trainer/checkpoint/files.h"
#include "trainer/checkpoint/outputs.h"
#include "trainer/loop/hash.h"
#include "trainer/loop/host_memory.h"
#include "trainer/loop/learner.h"
#include "trainer/loop/stop_signal.h"
#include "trainer/models/tiny.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kValidationsPerRun = 4;

// One rank's run.
class Trainer {
 public:
  // The cheapest refusals come first, and all of them before the weights are fetched.
  Trainer(const TrainerOptions& given, Launch launch)
      : launch_(std::move(launch)),
        reporter_(launch_),
        device_(SelectDevice(launch_)),
        recipe_(PrepareRecipe(given, launch_.resume_from, at::get_num_threads(), reporter_)) {
    if (resuming()) FindCheckpointUpTo(kMostTrainingSteps);
    if (launch_.rank == 0) {
      PrepareFolder(launch_.output_dir);
      PrepareFolder(launch_.checkpoint_dir);
    }
    gang_.emplace(launch_, device_.id);
    AgreeOnRun();
    PlanMemory();
    if (recipe_.source) base_.emplace(FetchWeights(), recipe_.config);
    learner_.emplace(recipe_, base(), device_, *gang_, *budget_);
    learner_->Start(checkpoint_);
    writer_.emplace(WriterSettings());
  }

  ExitCode Run() {
    const ExitCode code = Loop();
    writer_->Wait();
    gang_->Leave();  // A launcher ends all ranks when one exits, so wait for rank 0's files.
    return code;
  }

 private:
  ExitCode Loop() {
    TrainingState state = checkpoint_ ? checkpoint_->state : TrainingState();
    LossScaler scaler(device_.precision, state.scaler);
    const Schedule& schedule = recipe_.schedule;
    if (!resuming()) state.initial_validation_loss = learner_->ValidationLoss();
    reporter_.Started(Describe(state));
    last_save_time_ = Clock::now();

    std::optional<double> validation_loss;
    while (state.step < schedule.total_steps) {
      const int64_t step = ++state.step;
      const StepOutcome outcome = learner_->Step(step, scaler.scale(), [&] {
        return Requests{.stop = StopRequested(), .checkpoint = CheckpointDue(step)};
      });
      scaler.Update(outcome.applied);
      state.scaler = scaler.state();
      writer_->Check();
      reporter_.Worked(outcome.work_seconds);

      const bool stop = outcome.requests.stop;
      const bool validate = IsMilestone(step, schedule.total_steps, kValidationsPerRun) && !stop;
      const Clock::time_point validation_start = Clock::now();
      validation_loss = validate ? learner_->ValidationLoss() : std::nullopt;
      reporter_.Stepped({.step = step,
                         .tokens = outcome.tokens,
                         .loss = outcome.loss,
                         .gradient_norm = outcome.gradient_norm,
                         .learning_rate = schedule.LearningRate(step),
                         .loss_scale = scaler.scale(),
                         .skipped_steps = state.scaler.skipped_steps,
                         .validation_loss = validation_loss,
                         .validation_time = Clock::now() - validation_start});

      const bool last = step == schedule.total_steps;
      const bool damaged = !std::isfinite(outcome.loss + validation_loss.value_or(0));
      if (scaler.Collapsed() || (last && damaged)) {
        reporter_.Overflowed(step);
        return ExitCode::kFailed;
      }
      if ((outcome.requests.checkpoint || stop || last) && !damaged) Save(state);
      if (stop) {
        writer_->Wait();
        reporter_.Stopped(step);
        return ExitCode::kStopped;
      }
    }

    // A run that was resumed from its very end has not measured it.
    if (!validation_loss) validation_loss = learner_->ValidationLoss();
    Finish(state, validation_loss);
    return ExitCode::kDone;
  }

  void FindCheckpointUpTo(int64_t step) {
    checkpoint_ = FindCheckpoint(launch_.resume_from, recipe_.identity, step,
                                 [this](const std::string& warning) { reporter_.Warn(warning); });
  }

  void AgreeOnRun() {
    const auto same = [this](int64_t mine) { return gang_->All(gang_->Least(mine) == mine); };
    const std::string run = recipe_.identity + std::string(Name(device_.precision));
    if (!same(static_cast<int64_t>(MixHash(Hash(run), resuming() ? 1 : 0)))) RefuseOtherRanks();
    // A checkpoint that is damaged on one node only is skipped by all.
    while (resuming() && !same(checkpoint_->state.step)) {
      const int64_t step = gang_->Least(checkpoint_->state.step);
      if (step < checkpoint_->state.step) FindCheckpointUpTo(step);
    }
  }

  [[noreturn]] void RefuseOtherRanks() {
    gang_->Leave();
    throw InputError(
        "the ranks differ in their options, data, precision or checkpoint: give all the same");
  }

  // A simulated card has its plan carried out on the CPU.
  void PlanMemory() {
    const bool on_gpu = !device_.id.is_cpu() || (launch_.simulated && launch_.device_memory);
    budget_.emplace(Workload{.config = recipe_.config,
                             .options = recipe_.options,
                             .precision = device_.precision,
                             .on_gpu = on_gpu,
                             .ranks = gang_->size()},
                    gang_->Least(AvailableBytes(device_, launch_)), reporter_);
  }

  // One node's download may outlast any timeout, so the ranks keep in touch meanwhile.
  std::vector<std::filesystem::path> FetchWeights() {
    auto fetch = std::async(std::launch::async, [this] { return recipe_.source->Weights(); });
    std::vector<std::filesystem::path> paths;
    do {
      if (fetch.valid() && fetch.wait_for(std::chrono::seconds(1)) == std::future_status::ready) {
        paths = fetch.get();
      }
    } while (!gang_->All(!fetch.valid()));
    return paths;
  }

  CheckpointWriter::Settings WriterSettings() const {
    return {.folder = launch_.checkpoint_dir,
            .identity = recipe_.identity,
            .keep = recipe_.options.keep_checkpoints,
            .most_waiting_bytes = device_.id.is_cpu() ? kCpuCheckpointBytes : SpareHostBytes() / 4,
            .saved = [this](const std::string& name) { reporter_.Saved(name); }};
  }

  bool CheckpointDue(int64_t step) const {
    const TrainerOptions& options = recipe_.options;
    if (launch_.rank != 0) return false;
    if (options.checkpoint_every_steps) return step % *options.checkpoint_every_steps == 0;
    const std::chrono::duration<double> elapsed = Clock::now() - last_save_time_;
    return elapsed.count() >= options.checkpoint_every_seconds;
  }

  void Save(const TrainingState& state) {
    if (launch_.rank == 0) writer_->Begin(state);
    learner_->SaveTensors(*writer_);
    writer_->End();
    last_save_time_ = Clock::now();
  }

  void Finish(const TrainingState& state, std::optional<double> validation_loss) {
    WriteModel(launch_.output_dir, recipe_, base(), *learner_, launch_.rank);
    if (launch_.rank != 0) return;
    std::optional<std::string> sample;
    if (recipe_.options.is_tiny()) {
      sample = SampleText(learner_->model(), recipe_.data->TrainingBatch({0, 1}).inputs,
                          recipe_.options.seed);
    }
    writer_->Wait();
    reporter_.Finished({.initial_validation_loss = state.initial_validation_loss,
                        .final_validation_loss = validation_loss,
                        .sample = sample,
                        .peak_memory_bytes = PeakBytes(device_)});
  }

  RunDescription Describe(const TrainingState& state) const {
    const TrainerOptions& options = recipe_.options;
    int64_t parameters = 0;
    for (const auto& [spec, offset] : learner_->weights().trained()) parameters += spec.size();
    return {.model = options.is_tiny() ? "" : options.model,
            .method = options.method,
            .trained_parameters = parameters,
            .text_bytes = static_cast<int64_t>(std::filesystem::file_size(options.data)),
            .steps_done = state.step,
            .total_steps = recipe_.schedule.total_steps,
            .precision = device_.precision,
            .device = device_.name,
            .backend = gang_->backend()};
  }

  const Pretrained* base() const { return base_ ? &*base_ : nullptr; }
  bool resuming() const { return !launch_.resume_from.empty(); }

  const Launch launch_;
  Reporter reporter_;
  const Device device_;
  const Recipe recipe_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<Gang> gang_;
  std::optional<MemoryBudget> budget_;
  std::optional<Pretrained> base_;
  std::optional<Learner> learner_;
  std::optional<CheckpointWriter> writer_;
  Clock::time_point last_save_time_;
};

ExitCode StartAndRun(const TrainerOptions& options, const Launch& launch) {
  std::optional<Trainer> trainer;
  try {
    const StartUpWatchdog watchdog;
    trainer.emplace(options, launch);
  } catch (const std::exception&) {
    if (StopRequested()) return ExitCode::kStopped;  // The other ranks have stopped first.
    throw;
  }
  return trainer->Run();
}

}  // namespace

ExitCode Train(const TrainerOptions& options, const Launch& launch) {
  try {
    ExitCode code = ExitCode::kFailed;
    if (FitsInMemory([&] { code = StartAndRun(options, launch); })) return code;
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
  throw std::runtime_error(
      "out of memory for the weights themselves: choose a smaller model, `method: qlora` for a "
      "pretrained one, or a device with more memory");
}

}  // namespace muster
