#include "trainer/loop/replica.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cmath>
#include <memory>
#include <stdexcept>
#include <string>

#include "trainer/checkpoint/safetensors.h"
#include "trainer/kernels/upload.h"

namespace muster {
namespace {

// What the ranks add up in each step.
enum Total { kLoss, kSquaredNorm, kOutOfMemory, kStop, kCheckpoint };

constexpr std::array kStates = {Optimizer::kWeights, Optimizer::kMean, Optimizer::kMeanSquare};
constexpr std::array kStatePrefixes = {"", "adamw.mean.", "adamw.mean_square."};

// In parts, because one long sum in fp32 loses digits.
at::Tensor SquaredNorm(const at::Tensor& values) {
  const int64_t part = values.is_cpu() ? 1 << 16 : 1 << 24;
  return at::stack(at::_foreach_norm(values.split(part))).to(at::kDouble).square().sum();
}

}  // namespace

Replica::Replica(const TrainingRun& run, const Pretrained* base, const Device& device,
                 ProcessGroup& group, MemoryBudget& budget)
    : run_(run),
      base_(base),
      device_(device.id),
      group_(group),
      budget_(budget),
      weights_(run.config, run.options, at::dtype(TypeOf(device.precision)).device(device.id),
               [base](const TensorSpec& spec) { return base->Read(spec); }),
      model_(run.config, run.options, weights_),
      reducer_(weights_, group),
      work_timer_(device.id, group) {}

void Replica::Start(const std::optional<Checkpoint>& checkpoint) {
  const TrainerOptions& options = run_.options;
  const TrainingState state = checkpoint ? checkpoint->state : TrainingState();
  while (!group_.All(FitsInMemory([&] {
    optimizer_.emplace(weights_, group_, options.weight_decay, budget_.settings(),
                       state.step - state.scaler.skipped_steps);
  }))) {
    budget_.StepDown();
  }

  if (checkpoint) {
    const SafetensorsFiles file({checkpoint->tensors_path});
    for (const Optimizer::State kind : kStates) {
      optimizer_->Load(kind, [&](const TensorSpec& spec) {
        return file.Read(kStatePrefixes[kind] + spec.name, spec.shape);
      });
    }
  } else if (base_ != nullptr && options.method == Method::kFull) {
    optimizer_->Load(Optimizer::kWeights,
                     [&](const TensorSpec& spec) { return base_->Read(spec); });
  } else {
    optimizer_->Load(Optimizer::kWeights, RandomWeights(run_.config, options.seed));
  }
}

StepOutcome Replica::Step(int64_t step, double loss_scale,
                          const std::function<Requests()>& requests, const Updated& updated) {
  for (;; StepDown()) {
    work_timer_.Start();
    if (const auto outcome = TryStep(TakeData(step), loss_scale, requests, updated))
      return *outcome;
  }
}

void Replica::StepDown() {
  budget_.StepDown();
  const std::unique_lock<std::mutex> hold = Hold();
  optimizer_->Shrink(budget_.settings());
  next_data_ = {};
}

Replica::StepData Replica::Fetch(int64_t step, int64_t micro_batch_size) const {
  const int64_t batch_size = run_.options.batch_size;
  const Rows all = {.first = (step - 1) * batch_size, .count = batch_size};
  StepData data = {.step = step,
                   .counts = run_.data->TrainingCounts(all),
                   .rows = MicroBatches(all, group_.rank(), group_.size(), micro_batch_size)};
  for (const Rows& rows : data.rows) data.batches.push_back(run_.data->TrainingBatch(rows));
  return data;
}

Replica::StepData Replica::TakeData(int64_t step) {
  const int64_t size = budget_.settings().micro_batch_size;
  StepData data = next_data_.valid() ? next_data_.get() : Fetch(step, size);
  next_data_ = std::async(std::launch::async, [this, step, size] { return Fetch(step + 1, size); });
  return data;
}

// Every target weighs the same, however unevenly the ranks and the micro-batches share them.
at::Tensor Replica::ComputeGradients(const StepData& data, double loss_scale) {
  Transformer::Training training = {
      .loss_weight = loss_scale / data.counts.targets,
      .gradient_checkpointing = budget_.settings().gradient_checkpointing};
  at::Tensor loss = at::zeros({}, at::dtype(at::kDouble).device(device_));
  for (size_t i = 0; i < data.batches.size(); ++i) {
    if (data.rows[i].count == 0) continue;
    training.dropout_seed = MixHash(run_.options.seed, data.rows[i].first);
    if (i + 1 == data.batches.size()) {
      training.finished_from = [this](int64_t offset) { reducer_.SendFrom(offset); };
    }
    loss.add_(model_.Train(data.batches[i], training));
  }
  return loss.div_(data.counts.targets);
}

// The host waits for the device once, just before the update: sums that an abort has cut short
// must not reach the weights. Returns nothing if a rank ran out of memory; all have then skipped.
std::optional<StepOutcome> Replica::TryStep(const StepData& data, double loss_scale,
                                            const std::function<Requests()>& requests,
                                            const Updated& updated) {
  at::Tensor loss;
  const bool fits = FitsInMemory([&] { loss = ComputeGradients(data, loss_scale); });
  work_timer_.Stop();
  reducer_.Finish();

  const Requests mine = requests();
  const auto vote = [](bool yes) { return yes ? 1.0 : 0.0; };
  const at::Tensor totals =
      Upload<double>({0, 0, vote(!fits), vote(mine.stop), vote(mine.checkpoint)}, device_);
  if (fits) totals[kLoss].copy_(loss);
  const Span share = ShareOf(weights_, group_.rank(), group_.size());
  totals[kSquaredNorm].copy_(SquaredNorm(share.Of(weights_.gradients())));
  group_.StartAllReduce(totals)();

  const double limit = run_.options.clip_norm;
  const at::Tensor norm = totals[kSquaredNorm].sqrt();
  const at::Tensor divisor =
      limit > 0 ? norm.div(limit).clamp_min(loss_scale) : norm.new_full({}, loss_scale);
  const at::Tensor skip =
      norm.add(totals[kLoss]).isfinite().logical_not().logical_or(totals[kOutOfMemory]);
  const at::Tensor on_host = totals.cpu();

  const std::unique_lock<std::mutex> hold = Hold();
  group_.CheckNotAborted();
  optimizer_->Update(run_.schedule.LearningRate(data.step), divisor.to(at::kFloat),
                     skip.to(at::kFloat));
  const double* total = on_host.const_data_ptr<double>();
  if (total[kOutOfMemory] > 0) return std::nullopt;
  const StepOutcome outcome = {
      .tokens = data.counts.tokens,
      .loss = total[kLoss],
      .gradient_norm = std::sqrt(total[kSquaredNorm]) / loss_scale,
      .applied = std::isfinite(total[kLoss] + total[kSquaredNorm]),
      .requests = {.stop = total[kStop] > 0, .checkpoint = total[kCheckpoint] > 0},
      .work_seconds = work_timer_.Seconds()};
  if (updated) updated(outcome);
  return outcome;
}

std::optional<double> Replica::ValidationLoss() {
  const Rows all = {.first = 0, .count = run_.data->validation_rows()};
  if (all.count == 0) return std::nullopt;
  for (;; StepDown()) {
    double loss = 0;
    double targets = 0;
    const bool fits = FitsInMemory([&] {
      for (const Rows& rows :
           MicroBatches(all, group_.rank(), group_.size(), budget_.settings().micro_batch_size)) {
        if (rows.count == 0) continue;
        const Batch batch = run_.data->ValidationBatch(rows);
        loss += model_.Loss(batch).item<double>();
        targets += batch.target_count;
      }
    });
    const std::vector<double> sums = group_.AllReduceSum({loss, targets, fits ? 0.0 : 1.0});
    if (sums[2] == 0) return sums[0] / sums[1];
  }
}

std::string Replica::TensorsHeader() const {
  std::vector<StoredTensor> contents;
  for (const char* prefix : kStatePrefixes) {
    for (const auto& [spec, offset] : weights_.trained()) {
      contents.push_back({prefix + spec.name, spec.shape});
    }
  }
  return SafetensorsHeader(contents);
}

TensorBytes Replica::OwnTensors() const {
  return [this, header = std::string(), copy = at::Tensor(),
          next = size_t{0}]() mutable -> std::optional<std::string_view> {
    if (header.empty()) return header = TensorsHeader();
    const size_t count = weights_.trained().size();
    if (next == kStates.size() * count) return std::nullopt;
    copy = optimizer_->Copy(kStates[next / count], weights_.trained()[next % count]);
    ++next;
    if (!copy.isfinite().all().item<bool>()) throw std::runtime_error("some values are not finite");
    return BytesOf(copy);
  };
}

void Replica::SaveTensors(CheckpointWriter& writer) {
  if (group_.rank() == 0) {
    const auto header = std::make_shared<std::string>(TensorsHeader());
    writer.Add(*header, header);
  }
  for (const Optimizer::State state : kStates) {
    for (const Weights::Trained& tensor : weights_.trained()) {
      const auto copy = std::make_shared<at::Tensor>(optimizer_->Collect(state, tensor));
      if (copy->defined()) writer.Add(BytesOf(*copy), copy);
    }
  }
}

}  // namespace muster
