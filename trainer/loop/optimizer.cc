#include "trainer/loop/optimizer.h"

#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace muster {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.95;
constexpr double kEpsilon = 1e-8;

Span SpanOf(const Weights::Trained& tensor) {
  return {tensor.offset, tensor.offset + tensor.spec.size()};
}

at::Tensor CopyToHost(const at::Tensor& values, const Weights::Trained& tensor) {
  return at::empty(tensor.spec.shape, at::kFloat).copy_(values.view(tensor.spec.shape));
}

}  // namespace

Span Span::Within(Span other) const {
  const auto place = [&](int64_t i) { return std::clamp(i, other.first, other.end) - other.first; };
  return {place(first), place(end)};
}

Span ShareOf(const Weights& weights, int rank, int ranks) {
  const int64_t units = weights.values().numel() / Weights::kAlignment;
  return {units * rank / ranks * Weights::kAlignment,
          units * (rank + 1) / ranks * Weights::kAlignment};
}

Optimizer::Optimizer(const Weights& weights, ProcessGroup& group, double weight_decay,
                     const MemorySettings& settings, int64_t updates_done)
    : weights_(weights), group_(group), weight_decay_(weight_decay) {
  Place(settings);
  const at::TensorOptions at_home = at::dtype(at::kFloat).device(home());
  for (const State state : {kWeights, kMean, kMeanSquare}) {
    state_[state] = state == kWeights && UpdatesInPlace()
                        ? mine_.Of(weights_.values())
                        : at::zeros({mine_.end - mine_.first}, at_home);
  }
  updates_ = at::full({}, updates_done, at_home);
  MakeViews();
}

void Optimizer::Place(const MemorySettings& settings) {
  sharded_ = settings.shard_optimizer;
  offloaded_ = settings.offload_optimizer;
  mine_ = sharded_ ? ShareOf(weights_, group_.rank(), group_.size()) : ShareOf(weights_, 0, 1);
}

bool Optimizer::UpdatesInPlace() const {
  return !offloaded_ && weights_.values().scalar_type() == at::kFloat;
}

void Optimizer::MakeViews() {
  gradients_ = offloaded_ ? at::empty({mine_.end - mine_.first}, at::kFloat)
                          : mine_.Of(weights_.gradients());
  for (const Weights::Trained& tensor : weights_.trained()) {
    const Span part = SpanOf(tensor).Within(mine_);
    if (part.first == part.end) continue;
    ParameterGroup& parameters = tensor.spec.shape.size() > 1 ? matrices_ : vectors_;
    parameters.weights.push_back(part.Of(state_[kWeights]));
    parameters.gradients.push_back(part.Of(gradients_));
    parameters.means.push_back(part.Of(state_[kMean]));
    parameters.mean_squares.push_back(part.Of(state_[kMeanSquare]));
  }
}

void Optimizer::Load(State state, const TensorReader& read) {
  for (const Weights::Trained& tensor : weights_.trained()) {
    const Span span = SpanOf(tensor);
    const Span part = mine_.Within(span);
    if (state != kWeights && part.first == part.end) continue;
    const at::Tensor values = read(tensor.spec).flatten();
    span.Within(mine_).Of(state_[state]).copy_(part.Of(values));
    if (state == kWeights) span.Of(weights_.values()).copy_(values);
  }
}

at::Tensor Optimizer::Collect(State state, const Weights::Trained& tensor) {
  if (!sharded_) return group_.rank() == 0 ? Copy(state, tensor) : at::Tensor();
  const Span span = SpanOf(tensor);

  // The gradients are zero between steps, and a device that needs sharding has no other room.
  const at::Tensor whole = span.Of(weights_.gradients());
  mine_.Within(span).Of(whole).copy_(span.Within(mine_).Of(state_[state]));
  for (int rank = 1; rank < group_.size(); ++rank) {
    group_.Broadcast(ShareOf(weights_, rank, group_.size()).Within(span).Of(whole), rank);
  }
  at::Tensor copy = group_.rank() == 0 ? CopyToHost(whole, tensor) : at::Tensor();
  whole.zero_();
  return copy;
}

at::Tensor Optimizer::Copy(State state, const Weights::Trained& tensor) const {
  return CopyToHost(SpanOf(tensor).Of(state_[state]), tensor);
}

void Optimizer::Shrink(const MemorySettings& settings) {
  if (settings.shard_optimizer == sharded_ && settings.offload_optimizer == offloaded_) return;
  const Span before = mine_;
  Place(settings);
  matrices_ = vectors_ = {};
  gradients_ = at::Tensor();
  for (const State state : {kWeights, kMean, kMeanSquare}) {
    at::Tensor& values = state_[state];
    values = mine_.Within(before).Of(values);
    if (state == kWeights && UpdatesInPlace()) continue;
    // By way of the host, so that the old tensor is gone before the new one needs room.
    values = at::empty(values.sizes(), at::kFloat).copy_(values);
    values = values.to(home());
  }
  updates_ = updates_.to(home());
  MakeViews();
}

void Optimizer::Update(double learning_rate, const at::Tensor& divisor, const at::Tensor& skip) {
  if (offloaded_) gradients_.copy_(mine_.Of(weights_.gradients()));
  const at::Tensor skip_at_home = skip.to(home());
  updates_.add_(1).sub_(skip_at_home);
  for (const ParameterGroup* parameters : {&matrices_, &vectors_}) {
    if (parameters->weights.empty()) continue;
    at::_fused_adamw_(
        parameters->weights, parameters->gradients, parameters->means, parameters->mean_squares,
        /*max_exp_avg_sqs=*/{}, std::vector(parameters->weights.size(), updates_), learning_rate,
        kBeta1, kBeta2, parameters == &matrices_ ? weight_decay_ : 0, kEpsilon, /*amsgrad=*/false,
        /*maximize=*/false, divisor.to(home()), skip_at_home);
  }
  if (!UpdatesInPlace()) mine_.Of(weights_.values()).copy_(state_[kWeights]);
  for (int rank = 0; sharded_ && rank < group_.size(); ++rank) {
    group_.Broadcast(ShareOf(weights_, rank, group_.size()).Of(weights_.values()), rank);
  }
  weights_.gradients().zero_();
}

}  // namespace muster
