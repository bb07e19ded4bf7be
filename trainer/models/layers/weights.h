// A model's tensors on its device.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "trainer/kernels/kernels.h"
#include "trainer/kernels/nf4.h"
#include "trainer/models/layers/layout.h"

namespace muster {

// Gives a tensor's values on the host, in the spec's shape and in any floating-point type.
using TensorReader = std::function<at::Tensor(const TensorSpec&)>;

// The trained tensors lie end to end in two flat buffers, so that ranks can exchange and divide
// them as ranges. Frozen ones are held once, as the matrix products take them or as NF4.
class Weights {
 public:
  static constexpr int64_t kAlignment = 64;  // Values; GPUs' fastest kernels need aligned operands.

  struct Trained {
    TensorSpec spec;
    int64_t offset;
  };

  // `like` gives the device and the precision. `base` is read for the frozen tensors only: the
  // trained ones are zero until they are written.
  Weights(const ModelConfig& config, const TrainerOptions& options, const at::TensorOptions& like,
          const TensorReader& base);

  // Undefined or null if the model does not hold the tensor in that form.
  Weight Find(const std::string& name) const;
  const Nf4Matrix* FindQuantized(const std::string& name) const;

  const std::vector<Trained>& trained() const { return trained_; }
  const at::Tensor& values() const { return values_; }
  const at::Tensor& gradients() const { return gradients_; }

  // Where the trained tensors of this block and of all later ones start.
  int64_t OffsetOf(int64_t block) const;

 private:
  std::vector<Trained> trained_;
  at::Tensor values_, gradients_;
  std::map<std::string, Weight> by_name_;
  std::map<std::string, Nf4Matrix> quantized_;
};

// The first values of `tiny` or of an adapter: the same to the bit on every processor.
TensorReader RandomWeights(const ModelConfig& config, uint64_t seed);

}  // namespace muster
