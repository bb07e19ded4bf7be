// What the training loop needs from a language model.
#pragma once

#include <string>

#include "trainer/named_tensor.h"

namespace muster {

class Model {
 public:
  virtual ~Model() = default;

  // Maps tokens [batch, length] to scores for each next token [batch, length, vocabulary].
  virtual at::Tensor Logits(const at::Tensor& tokens) const = 0;

  // The weights that are trained and saved: fp32, in the order in which Logits uses them.
  virtual const NamedTensors& parameters() const = 0;

  // The contents of config.json.
  virtual std::string Config() const = 0;
};

}  // namespace muster
