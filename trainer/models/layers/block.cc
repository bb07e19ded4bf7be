#include "trainer/models/layers/block.h"

#include <ATen/ops/cat.h>

#include <utility>

namespace muster {
namespace {

using enum LinearRole;

at::Tensor HeadsOf(const Norm& norm, const at::Tensor& x) {
  return x.view({-1, norm.scale.value.size(0)});
}

at::Tensor NormalizeHeads(const Norm& norm, const at::Tensor& x) {
  return norm.Forward(HeadsOf(norm, x).to(at::kFloat)).view_as(x);
}

at::Tensor NormalizeHeadsBackward(const Norm& norm, const at::Tensor& x, const at::Tensor& dy) {
  const at::Tensor heads = HeadsOf(norm, x).to(at::kFloat);
  const at::Tensor dx = heads.new_zeros(heads.sizes());
  norm.Backward(heads, HeadsOf(norm, dy), dx);
  return dx.to(dy.scalar_type()).view_as(dy);
}

}  // namespace

Norm FindNorm(const ModelConfig& config, const Weights& weights, const std::string& module) {
  return {.scale = weights.Find(module + ".weight"),
          .shift = weights.Find(module + ".bias"),
          .epsilon = config.norm_epsilon,
          .centered = config.norm != NormKind::kRms};
}

Block::Block(const ModelConfig& config, const TrainerOptions& options, const Weights& weights,
             int64_t index)
    : config_(config), index_(index) {
  const ModuleNames& names = config.names;
  attention_norm_ = FindNorm(config, weights, names.InBlock(index, names.attention_norm));
  mlp_norm_ = FindNorm(config, weights, names.InBlock(index, names.mlp_norm));
  query_norm_ = FindNorm(config, weights, names.InBlock(index, names.query_norm));
  key_norm_ = FindNorm(config, weights, names.InBlock(index, names.key_norm));
  for (const LinearLayer& layer : config.linear_layers) {
    linears_.try_emplace(layer.role, weights, names.InBlock(index, layer.path), options);
  }
}

at::Tensor Block::Forward(SavedTensors& saved, const ModelInputs& inputs, bool wants_output) const {
  Project(saved, inputs);
  saved.mixed = AttentionFor(inputs).Forward(saved.projections);
  saved.middle = Sum(saved.input, DropoutAt(Place::kAttention, inputs)
                                      .Apply(Apply(kAttentionOutput, saved.mixed, saved, inputs)));

  const at::Tensor normed = mlp_norm_.Forward(saved.middle);
  saved.gate = Apply(kMlpInput, normed, saved, inputs);
  if (linears_.contains(kMlpUp)) saved.up = Apply(kMlpUp, normed, saved, inputs);
  const at::Tensor hidden = Activate(config_.activation, saved.gate, saved.up);
  if (!wants_output) {
    saved.low_rank[kMlpOutput] = linears_.at(kMlpOutput).ProjectDown(hidden, inputs);
    return {};
  }
  return Sum(saved.middle,
             DropoutAt(Place::kMlp, inputs).Apply(Apply(kMlpOutput, hidden, saved, inputs)));
}

at::Tensor Block::Apply(LinearRole role, const at::Tensor& x, SavedTensors& saved,
                        const ModelInputs& inputs) const {
  saved.low_rank[role] = linears_.at(role).ProjectDown(x, inputs);
  return linears_.at(role).Forward(x, saved.low_rank[role]);
}

void Block::ApplyBackward(LinearRole role, const at::Tensor& x, const at::Tensor& dy,
                          const SavedTensors& saved, const ModelInputs& inputs,
                          at::Tensor& dx) const {
  linears_.at(role).Backward(x, saved.low_rank.at(role), dy, inputs, dx);
}

void Block::Project(SavedTensors& saved, const ModelInputs& inputs) const {
  const at::Tensor normed = attention_norm_.Forward(saved.input);
  Projections& x = saved.projections;
  if (linears_.contains(kQuery)) {
    x = {Apply(kQuery, normed, saved, inputs), Apply(kKey, normed, saved, inputs),
         Apply(kValue, normed, saved, inputs)};
  } else {
    const int64_t keys = config_.key_value_heads * config_.head_size;
    const std::vector<at::Tensor> parts =
        Apply(kQueryKeyValue, normed, saved, inputs)
            .split_with_sizes({config_.heads * config_.head_size, keys, keys}, 1);
    x = {parts[0].contiguous(), parts[1].contiguous(), parts[2].contiguous()};
  }
  if (config_.has_qk_norm()) {
    saved.raw_queries = std::exchange(x.queries, NormalizeHeads(query_norm_, x.queries));
    saved.raw_keys = std::exchange(x.keys, NormalizeHeads(key_norm_, x.keys));
  }
  if (inputs.cos.defined()) {
    Rotate(x.queries, inputs.cos, inputs.sin);
    Rotate(x.keys, inputs.cos, inputs.sin);
  }
}

void Block::Backward(SavedTensors saved, const at::Tensor& gradient,
                     const ModelInputs& inputs) const {
  MlpBackward(saved, gradient, inputs);
  saved.middle = saved.gate = saved.up = at::Tensor();
  AttentionBackward(saved, gradient, inputs);
}

void Block::MlpBackward(SavedTensors& saved, const at::Tensor& gradient,
                        const ModelInputs& inputs) const {
  at::Tensor d_hidden;
  ApplyBackward(kMlpOutput, Activate(config_.activation, saved.gate, saved.up),
                DropoutAt(Place::kMlp, inputs).Apply(gradient.to(saved.gate.scalar_type())), saved,
                inputs, d_hidden);
  ActivateBackward(config_.activation, saved.gate, saved.up, d_hidden);

  const at::Tensor normed = mlp_norm_.Forward(saved.middle);
  at::Tensor d_normed;
  ApplyBackward(kMlpInput, normed, saved.gate, saved, inputs, d_normed);
  if (saved.up.defined()) ApplyBackward(kMlpUp, normed, saved.up, saved, inputs, d_normed);
  mlp_norm_.Backward(saved.middle, d_normed, gradient);
}

void Block::AttentionBackward(const SavedTensors& saved, const at::Tensor& gradient,
                              const ModelInputs& inputs) const {
  at::Tensor d_mixed;
  ApplyBackward(kAttentionOutput, saved.mixed,
                DropoutAt(Place::kAttention, inputs).Apply(gradient.to(saved.mixed.scalar_type())),
                saved, inputs, d_mixed);
  Projections d = AttentionFor(inputs).Backward(saved.projections, d_mixed);
  if (inputs.cos.defined()) {
    const at::Tensor back = inputs.sin.neg();
    Rotate(d.queries, inputs.cos, back);
    Rotate(d.keys, inputs.cos, back);
  }
  if (config_.has_qk_norm()) {
    d.queries = NormalizeHeadsBackward(query_norm_, saved.raw_queries, d.queries);
    d.keys = NormalizeHeadsBackward(key_norm_, saved.raw_keys, d.keys);
  }

  const at::Tensor normed = attention_norm_.Forward(saved.input);
  at::Tensor d_normed;
  if (linears_.contains(kQuery)) {
    ApplyBackward(kQuery, normed, d.queries, saved, inputs, d_normed);
    ApplyBackward(kKey, normed, d.keys, saved, inputs, d_normed);
    ApplyBackward(kValue, normed, d.values, saved, inputs, d_normed);
  } else {
    ApplyBackward(kQueryKeyValue, normed, at::cat({d.queries, d.keys, d.values}, 1), saved, inputs,
                  d_normed);
  }
  attention_norm_.Backward(saved.input, d_normed, gradient);
}

Attention Block::AttentionFor(const ModelInputs& inputs) const {
  return {.layout = inputs.layout,
          .head_size = config_.head_size,
          .scale = config_.attention_scales[index_],
          .window = config_.windows[index_],
          .dropout = DropoutAt(Place::kScores, inputs)};
}

Dropout Block::DropoutAt(Place place, const ModelInputs& inputs) const {
  return inputs.DropoutFor(
      MixHash(index_ + 1, static_cast<uint64_t>(place)),
      place == Place::kScores ? config_.attention_dropout : config_.residual_dropout);
}

}  // namespace muster
