#include "trainer/adamw.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

namespace muster {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.95;
constexpr double kEpsilon = 1e-8;

std::vector<at::Tensor> GradientsOf(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> gradients;
  gradients.reserve(parameters.size());
  for (const at::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

}  // namespace

AdamW::AdamW(const NamedTensors& parameters, double weight_decay)
    : updates_(at::zeros({}, parameters.front().tensor.options())) {
  groups_[0].weight_decay = weight_decay;
  state_.push_back({"adamw.updates", updates_});
  for (const auto& [name, parameter] : parameters) {
    parameters_.push_back(parameter);
    Group& group = groups_[parameter.dim() >= 2 ? 0 : 1];
    group.parameters.push_back(parameter);
    group.means.push_back(at::zeros(parameter.sizes(), parameter.options()));
    group.mean_squares.push_back(at::zeros(parameter.sizes(), parameter.options()));
    state_.push_back({"adamw.mean." + name, group.means.back()});
    state_.push_back({"adamw.mean_square." + name, group.mean_squares.back()});
  }
}

double AdamW::GradientNorm() const {
  return at::stack(at::_foreach_norm(GradientsOf(parameters_))).norm().item<double>();
}

void AdamW::Step(double learning_rate, double gradient_factor) {
  const c10::NoGradGuard no_grad;
  at::_foreach_mul_(GradientsOf(parameters_), gradient_factor);
  updates_.add_(1);
  for (const Group& group : groups_) {
    if (group.parameters.empty()) continue;
    const std::vector<at::Tensor> updates(group.parameters.size(), updates_);
    at::_fused_adamw_(group.parameters, GradientsOf(group.parameters), group.means,
                      group.mean_squares, /*max_exp_avg_sqs=*/{}, updates, learning_rate, kBeta1,
                      kBeta2, group.weight_decay, kEpsilon, /*amsgrad=*/false, /*maximize=*/false);
  }
}

// In place, because the gradients are views of the buckets that the ranks exchange.
void AdamW::ZeroGradients() { at::_foreach_zero_(GradientsOf(parameters_)); }

}  // namespace muster
