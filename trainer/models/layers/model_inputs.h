// One micro-batch on its device, as the layers see it.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "trainer/data/dataset/dataset.h"
#include "trainer/kernels/attention.h"
#include "trainer/kernels/kernels.h"
#include "trainer/loop/hash.h"

namespace muster {

// The batch's documents lie end to end, without the rows' padding.
struct ModelInputs {
  // `use` tells apart the places that drop values.
  Dropout DropoutFor(uint64_t use, double rate) const {
    return dropout_seed ? Dropout{rate, MixHash(*dropout_seed, use)} : Dropout();
  }

  at::Tensor tokens, positions;
  DocumentLayout layout;
  at::Tensor scored;   // The indexes of the tokens that have a target,
  at::Tensor targets;  // and those targets. Both may end in fillers, whose target is negative.
  at::Tensor cos = {}, sin = {};              // Of rotary positions, if the model has them.
  std::optional<uint64_t> dropout_seed = {};  // Unset: nothing is dropped.
};

ModelInputs MakeModelInputs(const Batch& batch, c10::Device device);

}  // namespace muster
