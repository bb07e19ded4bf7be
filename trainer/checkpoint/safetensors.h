// The safetensors format: a length, a JSON header, and the tensors' bytes.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/fd.h"

namespace muster {

struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;
  at::ScalarType type = at::kFloat;
};

// What comes before the bytes of these tensors, which follow in the same order.
std::string SafetensorsHeader(const std::vector<StoredTensor>& tensors);

// Of a contiguous tensor on the host.
std::string_view BytesOf(const at::Tensor& tensor);

// One file, or the shards of one model. It reads a tensor at a time, and maps nothing, so that
// weights are never in memory twice. Faults in the files throw InputError.
class SafetensorsFiles {
 public:
  explicit SafetensorsFiles(const std::vector<std::filesystem::path>& paths);

  bool Has(const std::string& name) const { return entries_.contains(name); }
  std::vector<std::string> Names() const;

  // These two need the tensor to be there, with this shape, in fp32, bf16 or fp16.
  at::ScalarType Check(const std::string& name, const std::vector<int64_t>& shape) const;
  at::Tensor Read(const std::string& name, const std::vector<int64_t>& shape) const;

 private:
  struct Entry {
    const Fd* file;
    std::string path;
    std::string type;
    std::vector<int64_t> shape;
    int64_t offset, bytes;
  };

  void ReadHeader(const Fd& file, const std::string& path);

  std::string folder_;
  std::deque<Fd> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace muster
