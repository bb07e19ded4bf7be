#include "trainer/models/layers/transformer.h"

#include <ATen/CPUGeneratorImpl.h>

#include <numeric>
#include <utility>

#include "common/training/memory_estimate.h"
#include "trainer/kernels/upload.h"

namespace muster {
namespace {

constexpr uint64_t kEmbeddingDropout = Hash("embedding");
constexpr size_t kSampleBytes = 240;
constexpr size_t kSampleContextBytes = 128;
constexpr double kSampleTemperature = 0.7;

}  // namespace

Transformer::Transformer(const ModelConfig& config, const TrainerOptions& options,
                         const Weights& weights)
    : config_(config), weights_(weights) {
  const ModuleNames& names = config.names;
  embedding_ = weights.Find(names.embedding + ".weight");
  positions_ = weights.Find(names.positions + ".weight");
  head_ = config.tied_head ? embedding_ : weights.Find(names.head + ".weight");
  final_norm_ = FindNorm(config, weights, names.final_norm);
  for (int64_t index = 0; index < config.layers; ++index) {
    blocks_.emplace_back(config, options, weights, index);
  }
  if (config.rope.inverse_frequencies.empty()) return;
  inverse_frequencies_ = Upload(config.rope.inverse_frequencies, weights.values().device());
}

at::Tensor Transformer::Train(const Batch& batch, const Training& training) const {
  ModelInputs inputs = Prepare(batch);
  inputs.dropout_seed = training.dropout_seed;
  const auto finished_from_block = [&](int64_t block) {
    if (training.finished_from) training.finished_from(weights_.OffsetOf(block));
  };

  std::vector<Block::SavedTensors> saved(blocks_.size());
  at::Tensor x = Embed(inputs);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    saved[i].input = x;
    x = blocks_[i].Forward(saved[i], inputs);
    if (training.gradient_checkpointing) saved[i] = {.input = saved[i].input};
  }

  at::Tensor loss;
  {
    const at::Tensor scored = x.index_select(0, inputs.scored);
    const at::Tensor normed = final_norm_.Forward(scored);
    const at::Tensor d_normed = normed.new_empty(normed.sizes());
    loss = Score(normed, inputs, training.loss_weight, d_normed);
    const at::Tensor d_scored = scored.new_zeros(scored.sizes());
    final_norm_.Backward(scored, d_normed, d_scored);
    x.zero_().index_add_(0, inputs.scored, d_scored);
  }
  const at::Tensor gradient = std::move(x);
  finished_from_block(config_.layers);

  for (int64_t i = config_.layers - 1; i >= 0; --i) {
    if (training.gradient_checkpointing)
      blocks_[i].Forward(saved[i], inputs, /*wants_output=*/false);
    blocks_[i].Backward(std::move(saved[i]), gradient, inputs);
    finished_from_block(i);
  }
  if (embedding_.gradient.defined()) EmbedBackward(gradient, inputs);
  return loss;
}

at::Tensor Transformer::Loss(const Batch& batch) const {
  const ModelInputs inputs = Prepare(batch);
  return Score(final_norm_.Forward(Infer(inputs)), inputs);
}

at::Tensor Transformer::Logits(const Batch& batch) const {
  return final_norm_.Forward(Infer(Prepare(batch)))
      .narrow(0, 0, batch.target_count)
      .mm(head_.value.t());
}

std::string Transformer::SampleBytes(std::vector<int64_t> prompt, uint64_t seed) const {
  if (prompt.size() > kSampleContextBytes) prompt.resize(kSampleContextBytes);
  const int64_t length = std::ssize(prompt);
  Batch window = {.rows = 1,
                  .length = length,
                  .inputs = std::move(prompt),
                  .targets = std::vector(length, Batch::kNoTarget),
                  .positions = std::vector<int64_t>(length),
                  .documents = {{0, length}},
                  .token_count = length,
                  .target_count = 1};
  window.targets.back() = 0;
  std::iota(window.positions.begin(), window.positions.end(), 0);

  const at::Generator generator = at::detail::createCPUGenerator(seed);
  std::string sample;
  while (sample.size() < kSampleBytes) {
    const at::Tensor scores = Logits(window)[0].to(at::kCPU, at::kFloat).nan_to_num();
    const at::Tensor odds = scores.sub(scores.max()).div(kSampleTemperature).softmax(0);
    window.inputs.push_back(odds.multinomial(1, /*replacement=*/false, generator).item<int64_t>());
    window.inputs.erase(window.inputs.begin());
    sample.push_back(static_cast<char>(window.inputs.back()));
  }
  return sample;
}

ModelInputs Transformer::Prepare(const Batch& batch) const {
  ModelInputs inputs = MakeModelInputs(batch, weights_.values().device());
  if (inverse_frequencies_.defined()) {
    const at::Tensor angles = inputs.positions.to(at::kFloat).outer(inverse_frequencies_);
    inputs.cos = angles.cos().mul_(config_.rope.scale);
    inputs.sin = angles.sin().mul_(config_.rope.scale);
  }
  return inputs;
}

at::Tensor Transformer::Embed(const ModelInputs& inputs) const {
  const at::Tensor x = embedding_.value.index_select(0, inputs.tokens).to(at::kFloat);
  if (positions_.value.defined()) AddTo(x, positions_.value.index_select(0, inputs.positions));
  return inputs.DropoutFor(kEmbeddingDropout, config_.embedding_dropout).Apply(x);
}

void Transformer::EmbedBackward(const at::Tensor& gradient, const ModelInputs& inputs) const {
  const at::Tensor dx =
      inputs.DropoutFor(kEmbeddingDropout, config_.embedding_dropout).Apply(gradient);
  if (positions_.gradient.defined()) positions_.gradient.index_add_(0, inputs.positions, dx);
  if (config_.pad_token) dx.masked_fill_(inputs.tokens.eq(*config_.pad_token).unsqueeze(1), 0);
  embedding_.gradient.index_add_(0, inputs.tokens, dx);
}

at::Tensor Transformer::Infer(const ModelInputs& inputs) const {
  at::Tensor x = Embed(inputs);
  for (const Block& block : blocks_) {
    Block::SavedTensors saved = {.input = x};
    x = block.Forward(saved, inputs);
  }
  return x.index_select(0, inputs.scored);
}

// A few tokens at a time, forward and at once backward, so that their logits can go.
at::Tensor Transformer::Score(const at::Tensor& normed, const ModelInputs& inputs, double weight,
                              const at::Tensor& d_normed) const {
  const int64_t most_tokens = LossChunkTokens(config_, /*on_gpu=*/!normed.is_cpu());
  const int64_t chunks = (normed.size(0) + most_tokens - 1) / most_tokens;
  const int64_t tokens = ((normed.size(0) + chunks - 1) / chunks + 15) / 16 * 16;
  at::Tensor loss = normed.new_zeros({}, at::kDouble);
  for (int64_t first = 0; first < normed.size(0); first += tokens) {
    const at::Tensor x = normed.slice(0, first, first + tokens);
    const at::Tensor logits = x.mm(head_.value.t());
    loss.add_(CrossEntropy(logits, inputs.targets.slice(0, first, first + tokens), weight));
    if (!d_normed.defined()) continue;
    d_normed.slice(0, first, first + tokens).copy_(logits.mm(head_.value));
    if (head_.gradient.defined()) AddProduct(head_.gradient, logits.t(), x);
  }
  return loss;
}

}  // namespace muster
