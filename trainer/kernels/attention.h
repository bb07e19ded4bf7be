// Causal attention within each of the documents that lie end to end in a micro-batch.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "trainer/data/dataset/dataset.h"
#include "trainer/kernels/kernels.h"

namespace muster {

// Documents that cover all tokens. For ATen's attention, those of like length are padded into one
// batch, so that a layer takes a few calls and no mask.
struct DocumentLayout {
  struct Group {
    int64_t length = 0;
    at::Tensor tokens = {};  // For each place in the batch. Undefined if it is all, in order.
  };

  DocumentLayout(std::vector<Document> all, c10::Device device);

  std::vector<Document> documents;
  std::vector<Group> groups;
  at::Tensor places;  // Of each token, in the groups laid end to end.
};

// Each has a row for each token, with the heads side by side.
struct Projections {
  at::Tensor queries = {}, keys = {}, values = {};
};

struct Attention {
  at::Tensor Forward(const Projections& x) const;
  // Computes the scores again, so that the forward pass keeps none.
  Projections Backward(const Projections& x, const at::Tensor& dy) const;

  const DocumentLayout& layout;
  int64_t head_size = 0;
  double scale = 1;
  int64_t window = 0;  // A query sees this many keys, its own included; 0 is all.
  Dropout dropout = {};
};

}  // namespace muster
