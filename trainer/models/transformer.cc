#include "trainer/models/transformer.h"

#include <utility>

#include "common/training/memory_estimate.h"
#include "trainer/kernels/upload.h"
#include "trainer/models/tiny.h"

namespace muster {
namespace {

constexpr uint64_t kEmbeddingDropout = Hash("embedding");

}  // namespace

Transformer::Transformer(const ModelConfig& config, const TrainerOptions& options,
                         const Weights& weights)
    : config_(config), weights_(weights) {
  const ModuleNames names(config);
  embedding_ = weights.Find(names.embedding + ".weight");
  positions_ = weights.Find(names.positions + ".weight");
  head_ = config.tied_head ? embedding_ : weights.Find(names.head + ".weight");
  final_norm_ = FindNorm(config, weights, names.final_norm);
  for (int64_t index = 0; index < config.layers; ++index) {
    blocks_.emplace_back(config, options, weights, index);
  }
  if (config.architecture == Architecture::kGpt2) return;
  inverse_frequencies_ = Upload(
      options.is_tiny() ? TinyFrequencies(config.head_size) : config.rope.inverse_frequencies,
      weights.values().device());
}

at::Tensor Transformer::Train(const Batch& batch, const Training& training) const {
  Pass pass = Prepare(batch);
  pass.dropout_seed = training.dropout_seed;
  const auto finished_from_block = [&](int64_t block) {
    if (training.finished_from) training.finished_from(weights_.OffsetOf(block));
  };

  std::vector<Block::Kept> kept(blocks_.size());
  at::Tensor x = Embed(pass);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    kept[i].input = x;
    x = blocks_[i].Forward(kept[i], pass);
    if (training.gradient_checkpointing) kept[i] = {.input = kept[i].input};
  }

  at::Tensor loss;
  {
    const at::Tensor scored = x.index_select(0, pass.scored);
    const at::Tensor normed = final_norm_.Forward(scored);
    const at::Tensor d_normed = normed.new_empty(normed.sizes());
    loss = Score(normed, pass, training.loss_weight, d_normed);
    const at::Tensor d_scored = scored.new_zeros(scored.sizes());
    final_norm_.Backward(scored, d_normed, d_scored);
    x.zero_().index_add_(0, pass.scored, d_scored);
  }
  const at::Tensor gradient = std::move(x);
  finished_from_block(config_.layers);

  for (int64_t i = config_.layers - 1; i >= 0; --i) {
    if (training.gradient_checkpointing) blocks_[i].Forward(kept[i], pass, /*wants_output=*/false);
    blocks_[i].Backward(std::move(kept[i]), gradient, pass);
    finished_from_block(i);
  }
  if (embedding_.gradient.defined()) EmbedBackward(gradient, pass);
  return loss;
}

at::Tensor Transformer::Loss(const Batch& batch) const {
  const Pass pass = Prepare(batch);
  return Score(final_norm_.Forward(Infer(pass)), pass);
}

at::Tensor Transformer::Logits(const Batch& batch) const {
  return final_norm_.Forward(Infer(Prepare(batch)))
      .narrow(0, 0, batch.target_count)
      .mm(head_.value.t());
}

Pass Transformer::Prepare(const Batch& batch) const {
  Pass pass = MakePass(batch, weights_.values().device());
  if (inverse_frequencies_.defined()) {
    const at::Tensor angles = pass.positions.to(at::kFloat).outer(inverse_frequencies_);
    pass.cos = angles.cos().mul_(config_.rope.scale);
    pass.sin = angles.sin().mul_(config_.rope.scale);
  }
  return pass;
}

at::Tensor Transformer::Embed(const Pass& pass) const {
  const at::Tensor x = embedding_.value.index_select(0, pass.tokens).to(at::kFloat);
  if (positions_.value.defined()) AddTo(x, positions_.value.index_select(0, pass.positions));
  return pass.DropoutFor(kEmbeddingDropout, config_.embedding_dropout).Apply(x);
}

void Transformer::EmbedBackward(const at::Tensor& gradient, const Pass& pass) const {
  const at::Tensor dx =
      pass.DropoutFor(kEmbeddingDropout, config_.embedding_dropout).Apply(gradient);
  if (positions_.gradient.defined()) positions_.gradient.index_add_(0, pass.positions, dx);
  if (config_.pad_token) dx.masked_fill_(pass.tokens.eq(*config_.pad_token).unsqueeze(1), 0);
  embedding_.gradient.index_add_(0, pass.tokens, dx);
}

at::Tensor Transformer::Infer(const Pass& pass) const {
  at::Tensor x = Embed(pass);
  for (const Block& block : blocks_) {
    Block::Kept kept = {.input = x};
    x = block.Forward(kept, pass);
  }
  return x.index_select(0, pass.scored);
}

// A few tokens at a time, forward and at once backward, so that their logits can go.
at::Tensor Transformer::Score(const at::Tensor& normed, const Pass& pass, double weight,
                              const at::Tensor& d_normed) const {
  const int64_t most_tokens = LossChunkTokens(config_, /*on_gpu=*/!normed.is_cpu());
  const int64_t chunks = (normed.size(0) + most_tokens - 1) / most_tokens;
  const int64_t tokens = ((normed.size(0) + chunks - 1) / chunks + 15) / 16 * 16;
  at::Tensor loss = normed.new_zeros({}, at::kDouble);
  for (int64_t first = 0; first < normed.size(0); first += tokens) {
    const at::Tensor x = normed.slice(0, first, first + tokens);
    const at::Tensor logits = x.mm(head_.value.t());
    loss.add_(CrossEntropy(logits, pass.targets.slice(0, first, first + tokens), weight));
    if (!d_normed.defined()) continue;
    d_normed.slice(0, first, first + tokens).copy_(logits.mm(head_.value));
    if (head_.gradient.defined()) AddProduct(head_.gradient, logits.t(), x);
  }
  return loss;
}

}  // namespace muster
