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

#include "common/training/input_error.h"
#include "common/training/memory_estimate.h"
#include "trainer/checkpoint/outputs.h"
#include "trainer/data/files.h"
#include "trainer/loop/hash.h"
#include "trainer/loop/host_memory.h"
#include "trainer/loop/replica.h"
#include "trainer/loop/rescuer.h"
#include "trainer/loop/stop_signal.h"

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
        run_(PrepareRun(given, launch_.resume_from, at::get_num_threads(), reporter_)) {
    if (resuming()) FindCheckpointUpTo(kMostTrainingSteps);
    if (launch_.rank == 0) {
      PrepareFolder(launch_.output_dir);
      PrepareFolder(launch_.checkpoint_dir);
    }
    group_.emplace(launch_, device_.id);
    AgreeOnRun();
    PlanMemory();
    if (run_.source) base_.emplace(FetchWeights(), run_.config);
    replica_.emplace(run_, base(), device_, *group_, *budget_);
    replica_->Start(checkpoint_);
    writer_.emplace(WriterSettings());
    if (launch_.rank == 0) TidyCheckpoints();
    rescuer_.emplace(launch_, run_.identity, *group_, *replica_, reporter_);
  }

  ExitCode Run() {
    try {
      const ExitCode code = Loop();
      writer_->Wait();
      group_->Leave();  // A launcher ends all ranks when one exits, so wait for rank 0's files.
      rescuer_->Retire();
      return code;
    } catch (const std::exception& error) {
      if (group_->is_broken()) {
        rescuer_->Save();
      } else if (dynamic_cast<const c10::Error*>(&error) != nullptr) {
        rescuer_->Object("a rank met an error in LibTorch or in its device");
      }
      throw;
    }
  }

 private:
  ExitCode Loop() {
    TrainingState state = checkpoint_ ? checkpoint_->state : TrainingState();
    LossScaler scaler(device_.precision, state.scaler);
    const Schedule& schedule = run_.schedule;
    if (!resuming()) state.initial_validation_loss = replica_->ValidationLoss();
    reporter_.Started(Describe(state));
    last_save_time_ = Clock::now();

    std::optional<double> validation_loss;
    while (state.step < schedule.total_steps) {
      const int64_t step = ++state.step;
      const auto requests = [&] {
        return Requests{.stop = StopRequested(), .checkpoint = CheckpointDue(step)};
      };
      const auto updated = [&](const StepOutcome& done) {
        scaler.Update(done.applied);
        state.scaler = scaler.state();
        rescuer_->NoteStep(state, std::isfinite(done.loss) && !scaler.Collapsed());
      };
      const StepOutcome outcome = replica_->Step(step, scaler.scale(), requests, updated);
      writer_->Check();
      reporter_.Worked(outcome.work_seconds);

      const bool stop = outcome.requests.stop;
      const bool validate = IsMilestone(step, schedule.total_steps, kValidationsPerRun) && !stop;
      const Clock::time_point validation_start = Clock::now();
      validation_loss = validate ? replica_->ValidationLoss() : std::nullopt;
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
    if (!validation_loss) validation_loss = replica_->ValidationLoss();
    Finish(state, validation_loss);
    return ExitCode::kDone;
  }

  void FindCheckpointUpTo(int64_t step) {
    checkpoint_ = FindCheckpoint(launch_.resume_from, run_.identity, step,
                                 [this](const std::string& warning) { reporter_.Warn(warning); });
  }

  // A survivor's save removes nothing, since only the next attempt knows whether it counts.
  void TidyCheckpoints() const {
    DiscardAbandonedSaves(launch_.checkpoint_dir);
    if (!checkpoint_) return;
    const fs::path parent = fs::path(checkpoint_->tensors_path).parent_path().parent_path();
    if (fs::equivalent(parent, launch_.checkpoint_dir)) {
      DiscardOlderCheckpoints(parent, checkpoint_->state.step, run_.options.keep_checkpoints);
    }
  }

  void AgreeOnRun() {
    const auto same = [this](int64_t mine) {
      return group_->All(group_->AllReduceMin(mine) == mine);
    };
    const std::string all = run_.identity + std::string(Name(device_.precision));
    if (!same(static_cast<int64_t>(MixHash(Hash(all), resuming() ? 1 : 0)))) RefuseOtherRanks();
    // A checkpoint that is damaged on one node only is skipped by all.
    while (resuming() && !same(checkpoint_->state.step)) {
      const int64_t step = group_->AllReduceMin(checkpoint_->state.step);
      if (step < checkpoint_->state.step) FindCheckpointUpTo(step);
    }
  }

  [[noreturn]] void RefuseOtherRanks() {
    group_->Leave();
    throw InputError(
        "the ranks differ in their options, data, precision or checkpoint: give all the same");
  }

  // A simulated card has its plan carried out on the CPU.
  void PlanMemory() {
    const bool on_gpu = !device_.id.is_cpu() || (launch_.simulated && launch_.device_memory);
    budget_.emplace(Workload{.config = run_.config,
                             .options = run_.options,
                             .precision = device_.precision,
                             .on_gpu = on_gpu,
                             .ranks = group_->size()},
                    group_->AllReduceMin(AvailableBytes(device_, launch_)), reporter_);
  }

  // One node's download may outlast any timeout, so the ranks keep in touch meanwhile.
  std::vector<std::filesystem::path> FetchWeights() {
    auto fetch = std::async(std::launch::async, [this] { return run_.source->Weights(); });
    std::vector<std::filesystem::path> paths;
    do {
      if (fetch.valid() && fetch.wait_for(std::chrono::seconds(1)) == std::future_status::ready) {
        paths = fetch.get();
      }
    } while (!group_->All(!fetch.valid()));
    return paths;
  }

  CheckpointWriter::Settings WriterSettings() const {
    return {.folder = launch_.checkpoint_dir,
            .identity = run_.identity,
            .keep = run_.options.keep_checkpoints,
            .most_waiting_bytes = device_.id.is_cpu() ? kCpuCheckpointBytes : SpareHostBytes() / 4,
            .saved = [this](const std::string& name) { reporter_.Saved(name); }};
  }

  bool CheckpointDue(int64_t step) const {
    const TrainerOptions& options = run_.options;
    if (launch_.rank != 0) return false;
    if (options.checkpoint_every.steps) return step % *options.checkpoint_every.steps == 0;
    const std::chrono::duration<double> elapsed = Clock::now() - last_save_time_;
    return elapsed.count() >= options.checkpoint_every.seconds;
  }

  void Save(const TrainingState& state) {
    if (launch_.rank == 0) writer_->Begin(state);
    replica_->SaveTensors(*writer_);
    writer_->End();
    last_save_time_ = Clock::now();
  }

  void Finish(const TrainingState& state, std::optional<double> validation_loss) {
    WriteModel(launch_.output_dir, run_, base(), *replica_, launch_.rank);
    if (launch_.rank != 0) return;
    std::optional<std::string> sample;
    if (run_.options.is_tiny()) {
      sample =
          replica_->model().SampleBytes(run_.data->TrainingBatch({0, 1}).inputs, run_.options.seed);
    }
    writer_->Wait();
    reporter_.Finished({.initial_validation_loss = state.initial_validation_loss,
                        .final_validation_loss = validation_loss,
                        .sample = sample,
                        .peak_memory_bytes = PeakBytes(device_)});
  }

  RunDescription Describe(const TrainingState& state) const {
    const TrainerOptions& options = run_.options;
    int64_t parameters = 0;
    for (const auto& [spec, offset] : replica_->weights().trained()) parameters += spec.size();
    return {.model = options.is_tiny() ? "" : options.model,
            .method = options.method,
            .trained_parameters = parameters,
            .text_bytes = static_cast<int64_t>(std::filesystem::file_size(options.data)),
            .steps_done = state.step,
            .total_steps = run_.schedule.total_steps,
            .precision = device_.precision,
            .device = device_.name,
            .backend = group_->backend()};
  }

  const Pretrained* base() const { return base_ ? &*base_ : nullptr; }
  bool resuming() const { return !launch_.resume_from.empty(); }

  const Launch launch_;
  Reporter reporter_;
  const Device device_;
  const TrainingRun run_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<ProcessGroup> group_;
  std::optional<MemoryBudget> budget_;
  std::optional<Pretrained> base_;
  std::optional<Replica> replica_;
  std::optional<CheckpointWriter> writer_;
  std::optional<Rescuer> rescuer_;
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
