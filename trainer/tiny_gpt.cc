#include "trainer/tiny_gpt.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>
#include <sstream>

namespace muster {
namespace {

constexpr int64_t kVocabularySize = 256;
constexpr int64_t kMlpExpansion = 4;
constexpr double kRotaryBase = 10000;

class TinyGpt final : public Model {
 public:
  TinyGpt(const TrainerOptions& options, c10::Device device)
      : width_(options.width),
        heads_(options.heads),
        sequence_length_(options.sequence_length),
        device_(device) {
    const at::Generator generator = at::detail::createCPUGenerator(options.seed);
    const auto add_matrix = [&](const std::string& name, int64_t rows, int64_t columns,
                                double gain) {
      return Add(name, at::randn({rows, columns}, generator) * (gain / std::sqrt(columns)));
    };
    // Branches start small, so that the residual stream's size does not grow with depth.
    const double branch_gain = 0.5 / std::sqrt(2 * options.layers);
    const int64_t hidden = kMlpExpansion * width_;

    embedding_ = add_matrix("embedding", kVocabularySize, width_, 1);
    for (int64_t layer = 0; layer < options.layers; ++layer) {
      const std::string block = "blocks." + std::to_string(layer) + ".";
      blocks_.push_back({
          .attention_norm = Add(block + "attention_norm", at::ones({width_})),
          .attention_in = add_matrix(block + "attention_in", 3 * width_, width_, 0.5),
          .attention_out = add_matrix(block + "attention_out", width_, width_, branch_gain),
          .mlp_norm = Add(block + "mlp_norm", at::ones({width_})),
          .mlp_in = add_matrix(block + "mlp_in", hidden, width_, 0.5),
          .mlp_out = add_matrix(block + "mlp_out", width_, hidden, branch_gain),
      });
    }
    final_norm_ = Add("final_norm", at::ones({width_}));
    head_ = add_matrix("head", kVocabularySize, width_, 0.25);
    TabulateRotations();
  }

  at::Tensor Logits(const at::Tensor& tokens) const override {
    at::Tensor x = at::embedding(embedding_, tokens);
    for (const Block& block : blocks_) {
      x = x + Attention(block, Norm(x, block.attention_norm));
      x = x + Mlp(block, Norm(x, block.mlp_norm));
    }
    return at::linear(Norm(x, final_norm_), head_);
  }

  const NamedTensors& parameters() const override { return parameters_; }

  std::string Config() const override {
    std::ostringstream json;
    json << "{\n  \"model_type\": \"muster-tiny\""
         << ",\n  \"vocabulary_size\": " << kVocabularySize << ",\n  \"layers\": " << blocks_.size()
         << ",\n  \"width\": " << width_ << ",\n  \"heads\": " << heads_
         << ",\n  \"sequence_length\": " << sequence_length_
         << ",\n  \"rotary_base\": " << kRotaryBase << "\n}\n";
    return json.str();
  }

 private:
  struct Block {
    at::Tensor attention_norm, attention_in, attention_out;
    at::Tensor mlp_norm, mlp_in, mlp_out;
  };

  at::Tensor Add(const std::string& name, const at::Tensor& initial) {
    parameters_.push_back({name + ".weight", initial.to(device_).requires_grad_()});
    return parameters_.back().tensor;
  }

  void TabulateRotations() {
    const int64_t pairs = width_ / heads_ / 2;
    const at::Tensor frequencies =
        (at::arange(pairs, at::kDouble) * (-std::log(kRotaryBase) / pairs)).exp();
    const at::Tensor angles = at::arange(sequence_length_, at::kDouble).outer(frequencies);
    cos_ = at::cat({angles.cos(), angles.cos()}, 1).to(device_, at::kFloat);
    signed_sin_ = at::cat({-angles.sin(), angles.sin()}, 1).to(device_, at::kFloat);
  }

  // Turns each pair (i, i + half) of `x` [batch, length, heads, size] by its position's angle.
  at::Tensor Rotate(const at::Tensor& x) const {
    const auto for_x = [&x](const at::Tensor& table) {
      return table.narrow(0, 0, x.size(1)).unsqueeze(1).to(x.scalar_type());
    };
    return x * for_x(cos_) + x.roll(x.size(3) / 2, 3) * for_x(signed_sin_);
  }

  at::Tensor Attention(const Block& block, const at::Tensor& x) const {
    const std::vector<at::Tensor> qkv =
        at::linear(x, block.attention_in).unflatten(2, {3, heads_, -1}).unbind(2);
    const at::Tensor mixed = at::scaled_dot_product_attention(
        Rotate(qkv[0]).transpose(1, 2), Rotate(qkv[1]).transpose(1, 2), qkv[2].transpose(1, 2),
        /*attn_mask=*/{}, /*dropout_p=*/0, /*is_causal=*/true);
    return at::linear(mixed.transpose(1, 2).flatten(2), block.attention_out);
  }

  static at::Tensor Mlp(const Block& block, const at::Tensor& x) {
    return at::linear(at::gelu(at::linear(x, block.mlp_in)), block.mlp_out);
  }

  at::Tensor Norm(const at::Tensor& x, const at::Tensor& weight) const {
    return at::layer_norm(x, {width_}, weight);
  }

  int64_t width_;
  int64_t heads_;
  int64_t sequence_length_;
  c10::Device device_;
  NamedTensors parameters_;
  at::Tensor embedding_;
  std::vector<Block> blocks_;
  at::Tensor final_norm_;
  at::Tensor head_;
  at::Tensor cos_;
  at::Tensor signed_sin_;
};

}  // namespace

std::unique_ptr<Model> MakeTinyGpt(const TrainerOptions& options, c10::Device device) {
  return std::make_unique<TinyGpt>(options, device);
}

}  // namespace muster
