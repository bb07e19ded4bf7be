#include "trainer/models/block.h"

#include <ATen/ops/cat.h>

#include <utility>

namespace muster {
namespace {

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
          .centered = config.architecture != Architecture::kLlama};
}

Block::Block(const ModelConfig& config, const TrainerOptions& options, const Weights& weights,
             int64_t index)
    : config_(config),
      index_(index),
      gated_(config.architecture == Architecture::kLlama),
      attention_out_(gated_ ? 3 : 1),
      mlp_in_(attention_out_ + 1),
      mlp_out_(mlp_in_ + (gated_ ? 2 : 1)) {
  const ModuleNames names(config);
  attention_norm_ = FindNorm(config, weights, names.InBlock(index, names.attention_norm));
  mlp_norm_ = FindNorm(config, weights, names.InBlock(index, names.mlp_norm));
  query_norm_ = FindNorm(config, weights, names.InBlock(index, names.query_norm));
  key_norm_ = FindNorm(config, weights, names.InBlock(index, names.key_norm));
  for (const LinearLayer& layer : config.LinearLayers()) {
    linears_.emplace_back(weights, names.InBlock(index, layer.path), options);
  }
}

at::Tensor Block::Forward(Kept& kept, const Pass& pass, bool wants_output) const {
  kept.reduced.resize(linears_.size());
  Project(kept, pass);
  kept.mixed = AttentionFor(pass).Forward(kept.projections);
  kept.middle =
      Sum(kept.input,
          DropoutAt(Place::kAttention, pass).Apply(Apply(attention_out_, kept.mixed, kept, pass)));

  const at::Tensor normed = mlp_norm_.Forward(kept.middle);
  kept.gate = Apply(mlp_in_, normed, kept, pass);
  if (gated_) kept.up = Apply(mlp_in_ + 1, normed, kept, pass);
  const at::Tensor hidden = Activate(config_.activation, kept.gate, kept.up);
  if (!wants_output) {
    kept.reduced[mlp_out_] = linears_[mlp_out_].Reduce(hidden, pass);
    return {};
  }
  return Sum(kept.middle, DropoutAt(Place::kMlp, pass).Apply(Apply(mlp_out_, hidden, kept, pass)));
}

at::Tensor Block::Apply(size_t layer, const at::Tensor& x, Kept& kept, const Pass& pass) const {
  kept.reduced[layer] = linears_[layer].Reduce(x, pass);
  return linears_[layer].Forward(x, kept.reduced[layer]);
}

void Block::Project(Kept& kept, const Pass& pass) const {
  const at::Tensor normed = attention_norm_.Forward(kept.input);
  Projections& x = kept.projections;
  if (gated_) {
    x = {Apply(0, normed, kept, pass), Apply(1, normed, kept, pass), Apply(2, normed, kept, pass)};
  } else {
    const std::vector<at::Tensor> parts = Apply(0, normed, kept, pass).chunk(3, 1);
    x = {parts[0].contiguous(), parts[1].contiguous(), parts[2].contiguous()};
  }
  if (config_.qk_norm) {
    kept.raw_queries = std::exchange(x.queries, NormalizeHeads(query_norm_, x.queries));
    kept.raw_keys = std::exchange(x.keys, NormalizeHeads(key_norm_, x.keys));
  }
  if (pass.cos.defined()) {
    Rotate(x.queries, pass.cos, pass.sin);
    Rotate(x.keys, pass.cos, pass.sin);
  }
}

void Block::Backward(Kept kept, const at::Tensor& gradient, const Pass& pass) const {
  MlpBackward(kept, gradient, pass);
  kept.middle = kept.gate = kept.up = at::Tensor();
  AttentionBackward(kept, gradient, pass);
}

void Block::MlpBackward(Kept& kept, const at::Tensor& gradient, const Pass& pass) const {
  at::Tensor d_hidden;
  linears_[mlp_out_].Backward(
      Activate(config_.activation, kept.gate, kept.up), kept.reduced[mlp_out_],
      DropoutAt(Place::kMlp, pass).Apply(gradient.to(kept.gate.scalar_type())), pass, d_hidden);
  ActivateBackward(config_.activation, kept.gate, kept.up, d_hidden);

  const at::Tensor normed = mlp_norm_.Forward(kept.middle);
  at::Tensor d_normed;
  for (size_t layer = mlp_in_; layer < mlp_out_; ++layer) {
    linears_[layer].Backward(normed, kept.reduced[layer], layer == mlp_in_ ? kept.gate : kept.up,
                             pass, d_normed);
  }
  mlp_norm_.Backward(kept.middle, d_normed, gradient);
}

void Block::AttentionBackward(const Kept& kept, const at::Tensor& gradient,
                              const Pass& pass) const {
  at::Tensor d_mixed;
  linears_[attention_out_].Backward(
      kept.mixed, kept.reduced[attention_out_],
      DropoutAt(Place::kAttention, pass).Apply(gradient.to(kept.mixed.scalar_type())), pass,
      d_mixed);
  Projections d = AttentionFor(pass).Backward(kept.projections, d_mixed);
  if (pass.cos.defined()) {
    const at::Tensor back = pass.sin.neg();
    Rotate(d.queries, pass.cos, back);
    Rotate(d.keys, pass.cos, back);
  }
  if (config_.qk_norm) {
    d.queries = NormalizeHeadsBackward(query_norm_, kept.raw_queries, d.queries);
    d.keys = NormalizeHeadsBackward(key_norm_, kept.raw_keys, d.keys);
  }

  std::vector<at::Tensor> d_outputs = {d.queries, d.keys, d.values};
  if (!gated_) d_outputs = {at::cat(d_outputs, 1)};
  const at::Tensor normed = attention_norm_.Forward(kept.input);
  at::Tensor d_normed;
  for (size_t layer = 0; layer < attention_out_; ++layer) {
    linears_[layer].Backward(normed, kept.reduced[layer], d_outputs[layer], pass, d_normed);
  }
  attention_norm_.Backward(kept.input, d_normed, gradient);
}

Attention Block::AttentionFor(const Pass& pass) const {
  return {.layout = pass.layout,
          .head_size = config_.head_size,
          .scale = config_.attention_scales[index_],
          .window = config_.windows[index_],
          .dropout = DropoutAt(Place::kScores, pass)};
}

Dropout Block::DropoutAt(Place place, const Pass& pass) const {
  return pass.DropoutFor(
      MixHash(index_ + 1, static_cast<uint64_t>(place)),
      place == Place::kScores ? config_.attention_dropout : config_.residual_dropout);
}

}  // namespace muster
