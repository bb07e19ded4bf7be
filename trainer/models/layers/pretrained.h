// A pretrained model's weights, in the files that transformers wrote.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "trainer/checkpoint/safetensors.h"
#include "trainer/models/layers/layout.h"

namespace muster {

class Pretrained {
 public:
  // Throws InputError unless the files hold the tensors that `config` calls for, and no others.
  Pretrained(const std::vector<std::filesystem::path>& paths, const ModelConfig& config);

  // Contiguous, in the spec's shape and the file's type.
  at::Tensor Read(const TensorSpec& spec) const;

  // The spec's name, with the file's shape and type.
  StoredTensor Describe(const TensorSpec& spec) const;

 private:
  std::string NameInFiles(const std::string& name) const;

  SafetensorsFiles files_;
  std::string embedding_, tied_head_;  // The second is empty unless the head is tied.
};

}  // namespace muster
