#include "trainer/train.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "trainer/adamw.h"
#include "trainer/checkpoint.h"
#include "trainer/dataset.h"
#include "trainer/device.h"
#include "trainer/files.h"
#include "trainer/gang.h"
#include "trainer/loss_scaler.h"
#include "trainer/reporter.h"
#include "trainer/safetensors.h"
#include "trainer/schedule.h"
#include "trainer/stop_signal.h"
#include "trainer/text.h"
#include "trainer/tiny_gpt.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kValidationsPerRun = 4;
constexpr size_t kSampleBytes = 240;
constexpr size_t kSampleContextBytes = 128;
constexpr double kSampleTemperature = 0.7;

// What the ranks agree on after a backward pass, and so all act on alike.
struct Consensus {
  double loss;
  double gradient_norm;  // Unscaled.
  bool stop;
  bool checkpoint_due;
};

// One rank's run.
class Trainer {
 public:
  // The members' order is the order of start-up: the cheapest refusals come first.
  Trainer(TrainerOptions options, Launch launch)
      : options_(std::move(options)),
        launch_(std::move(launch)),
        device_(SelectDevice(launch_)),
        data_(ReadTrainingText(options_.data), options_),
        schedule_(MakeSchedule(options_, data_.sequences_per_epoch())),
        identity_(RunIdentity(options_, schedule_, data_.text())),
        state_(resuming() ? ReadCheckpointState(launch_.resume_from, identity_) : TrainingState()),
        scaler_(device_.precision, state_.scaler),
        model_(MakeTinyGpt(options_, device_.id)),
        optimizer_(model_->parameters(), options_.weight_decay),
        reporter_(launch_) {
    if (resuming()) LoadSafetensors(CheckpointTensorsPath(launch_.resume_from), SavedTensors());
    if (launch_.rank == 0) {
      PrepareFolder(launch_.output_dir);
      PrepareFolder(launch_.checkpoint_dir);
    }
  }

  ExitCode Run() {
    if (!Rendezvous()) return ExitCode::kStopped;
    const ExitCode code = Loop();
    gang_->Leave();  // A launcher ends all ranks when one exits, so wait for rank 0's files.
    return code;
  }

 private:
  ExitCode Loop() {
    if (!resuming()) state_.initial_validation_loss = ValidationLoss();
    reporter_.Started(Describe());
    last_save_time_ = Clock::now();

    std::optional<double> validation_loss;
    while (state_.step < schedule_.total_steps) {
      const int64_t step = ++state_.step;
      const double local_loss = ComputeGradients(step);
      const Consensus agreed = Agree(local_loss);

      const double learning_rate = schedule_.LearningRate(step);
      const bool finite = std::isfinite(agreed.loss) && std::isfinite(agreed.gradient_norm);
      if (finite)
        optimizer_.Step(learning_rate, ClipFactor(agreed.gradient_norm) / scaler_.scale());
      optimizer_.ZeroGradients();
      scaler_.Update(finite);

      validation_loss = ValidationDue(step) && !agreed.stop ? ValidationLoss() : std::nullopt;
      reporter_.Stepped({.step = step,
                         .loss = agreed.loss,
                         .gradient_norm = agreed.gradient_norm,
                         .learning_rate = learning_rate,
                         .loss_scale = scaler_.scale(),
                         .skipped_steps = scaler_.state().skipped_steps,
                         .validation_loss = validation_loss});

      const bool last = step == schedule_.total_steps;
      const bool damaged = !std::isfinite(agreed.loss + validation_loss.value_or(0));
      if (scaler_.Collapsed() || (last && damaged)) {
        reporter_.Overflowed(step);
        return ExitCode::kFailed;
      }
      if ((agreed.checkpoint_due || agreed.stop || last) && !damaged) Save();
      if (agreed.stop) {
        reporter_.Stopped(step);
        return ExitCode::kStopped;
      }
    }

    if (!validation_loss) validation_loss = ValidationLoss();  // Resumed from the very end.
    if (launch_.rank == 0) WriteOutputs(validation_loss);
    return ExitCode::kDone;
  }

  // Returns false if the ranks failed to meet because they are being stopped.
  bool Rendezvous() {
    const RendezvousWatchdog watchdog;
    const std::string agreement =
        identity_ + std::string(Name(device_.precision)) + std::to_string(state_.step);
    try {
      gang_.emplace(launch_, *model_, Fingerprint(agreement));
    } catch (const std::exception&) {
      if (StopRequested()) return false;
      throw;
    }
    return true;
  }

  // Leaves the scaled gradient of the whole batch's mean loss on every rank.
  // Returns this rank's part of that loss.
  double ComputeGradients(int64_t step) {
    const Rows batch = {.first = (step - 1) * options_.batch_size, .count = options_.batch_size};
    const std::vector<Rows> pieces = MyMicroBatches(batch);
    // Every token weighs the same, however uneven the shares. The exchange divides by the ranks.
    const double weight = scaler_.scale() * launch_.world_size / tokens_per_step();
    double loss_sum = 0;
    for (const Rows& rows : pieces) {
      const at::Tensor loss = SummedLoss(data_.TrainingBatch(rows));
      gang_->Backward(loss * weight, /*exchange=*/&rows == &pieces.back());
      loss_sum += loss.item<double>();
    }
    return loss_sum / tokens_per_step();
  }

  Consensus Agree(double local_loss) {
    const std::vector<double> sums =
        gang_->Sum({local_loss, optimizer_.GradientNorm(), StopRequested() ? 1.0 : 0.0,
                    launch_.rank == 0 && CheckpointDue() ? 1.0 : 0.0});
    return {.loss = sums[0],
            .gradient_norm = sums[1] / launch_.world_size / scaler_.scale(),
            .stop = sums[2] > 0,
            .checkpoint_due = sums[3] > 0};
  }

  std::optional<double> ValidationLoss() {
    if (data_.validation_sequences() == 0) return std::nullopt;
    const c10::NoGradGuard no_grad;
    double loss_sum = 0;
    double targets = 0;
    for (const Rows& rows : MyMicroBatches({.first = 0, .count = data_.validation_sequences()})) {
      if (rows.count == 0) continue;
      const Batch batch = data_.ValidationBatch(rows);
      loss_sum += SummedLoss(batch).item<double>();
      targets += std::ssize(batch.targets) - std::ranges::count(batch.targets, Batch::kNoTarget);
    }
    const std::vector<double> sums = gang_->Sum({loss_sum, targets});
    return sums[0] / sums[1];
  }

  at::Tensor SummedLoss(const Batch& batch) const {
    const Autocast autocast(device_);
    const at::Tensor logits = model_->Logits(ToDevice(batch.inputs).view({-1, batch.length}));
    return at::cross_entropy_loss(logits.flatten(0, 1).to(at::kFloat), ToDevice(batch.targets),
                                  /*weight=*/{}, at::Reduction::Sum, Batch::kNoTarget);
  }

  void Save() {
    if (launch_.rank != 0) return;  // All ranks hold the same weights and moments.
    state_.scaler = scaler_.state();
    reporter_.Saved(
        SaveCheckpoint(launch_.checkpoint_dir, identity_, state_,
                       [this](const std::string& path) { SaveSafetensors(path, SavedTensors()); }));
    last_save_time_ = Clock::now();
  }

  void WriteOutputs(std::optional<double> validation_loss) const {
    SaveSafetensors(launch_.output_dir + "/model.safetensors", model_->parameters());
    WriteFile(launch_.output_dir + "/config.json", model_->Config());
    reporter_.Finished({.initial_validation_loss = state_.initial_validation_loss,
                        .final_validation_loss = validation_loss,
                        .sample = Sample()});
  }

  // Continues the training text from where it ends. The result holds only generated bytes.
  std::string Sample() const {
    const c10::NoGradGuard no_grad;
    const at::Generator generator = at::detail::createCPUGenerator(options_.seed);
    const size_t context = std::min<size_t>(
        {kSampleContextBytes, data_.training_text().size(), size_t(options_.sequence_length)});
    std::vector<int64_t> window;
    for (const unsigned char byte :
         data_.training_text().substr(data_.training_text().size() - context)) {
      window.push_back(byte);
    }
    std::string sample;
    while (sample.size() < kSampleBytes) {
      const at::Tensor scores = model_->Logits(ToDevice(window).unsqueeze(0))[0][-1].cpu();
      const at::Tensor odds = (scores / kSampleTemperature).softmax(0);
      window.push_back(odds.multinomial(1, /*replacement=*/false, generator).item<int64_t>());
      window.erase(window.begin());
      sample.push_back(static_cast<char>(window.back()));
    }
    return sample;
  }

  double ClipFactor(double gradient_norm) const {
    const double limit = options_.clip_norm;
    return limit > 0 && gradient_norm > limit ? limit / gradient_norm : 1;
  }

  bool ValidationDue(int64_t step) const {
    return IsMilestone(step, schedule_.total_steps, kValidationsPerRun);
  }

  bool CheckpointDue() const {
    if (options_.checkpoint_every_steps) return state_.step % *options_.checkpoint_every_steps == 0;
    const std::chrono::duration<double> elapsed = Clock::now() - last_save_time_;
    return elapsed.count() >= options_.checkpoint_every_seconds;
  }

  std::vector<Rows> MyMicroBatches(Rows rows) const {
    return MicroBatches(rows, launch_.rank, launch_.world_size, schedule_.micro_batch_size);
  }

  NamedTensors SavedTensors() const {
    NamedTensors tensors = model_->parameters();
    tensors.insert(tensors.end(), optimizer_.state().begin(), optimizer_.state().end());
    return tensors;
  }

  RunDescription Describe() const {
    int64_t parameters = 0;
    for (const NamedTensor& parameter : model_->parameters())
      parameters += parameter.tensor.numel();
    return {.parameters = parameters,
            .text_bytes = std::ssize(data_.text()),
            .tokens_per_step = tokens_per_step(),
            .steps_done = state_.step,
            .total_steps = schedule_.total_steps,
            .precision = device_.precision,
            .device = device_.name,
            .backend = gang_->backend()};
  }

  at::Tensor ToDevice(const std::vector<int64_t>& tokens) const {
    return at::tensor(tokens, at::kLong).to(device_.id);
  }
  int64_t tokens_per_step() const { return options_.batch_size * options_.sequence_length; }
  bool resuming() const { return !launch_.resume_from.empty(); }

  const TrainerOptions options_;
  const Launch launch_;
  const Device device_;
  TextDataset data_;
  const Schedule schedule_;
  const std::string identity_;
  TrainingState state_;
  LossScaler scaler_;
  const std::unique_ptr<Model> model_;
  AdamW optimizer_;
  Reporter reporter_;
  std::optional<Gang> gang_;
  Clock::time_point last_save_time_;
};

}  // namespace

ExitCode Train(const TrainerOptions& options, const Launch& launch) {
  try {
    return Trainer(options, launch).Run();
  } catch (const c10::OutOfMemoryError& error) {
    throw std::runtime_error(std::string(error.what_without_backtrace()) +
                             "\nhint: lower micro_batch_size, which does not change the result");
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

}  // namespace muster
