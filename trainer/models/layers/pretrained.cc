#include "trainer/models/layers/pretrained.h"

#include <algorithm>
#include <set>

#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

std::vector<int64_t> ShapeInFiles(const TensorSpec& spec) {
  return spec.transposed ? std::vector{spec.shape[1], spec.shape[0]} : spec.shape;
}

}  // namespace

Pretrained::Pretrained(const std::vector<std::filesystem::path>& paths, const ModelConfig& config)
    : files_(paths),
      embedding_(config.names.embedding + ".weight"),
      tied_head_(config.tied_head ? config.names.head + ".weight" : "") {
  std::set<std::string> used;
  for (const TensorSpec& spec : BaseTensors(config)) {
    files_.Check(NameInFiles(spec.name), ShapeInFiles(spec));
    used.insert(NameInFiles(spec.name));
  }
  for (const std::string& name : files_.Names()) {
    const auto ends_name = [&](const std::string& end) { return name.ends_with(end); };
    if (used.contains(name) || std::ranges::any_of(config.derived_tensors, ends_name)) continue;
    if (!config.tied_head || name != tied_head_) {
      throw InputError("the weights hold " + Quoted(name) +
                       ", which config.json has no place for: they must be of the same model");
    }
    const std::vector<int64_t> shape = {config.vocabulary_size, config.width};
    if (!files_.Read(name, shape).equal(files_.Read(NameInFiles(embedding_), shape))) {
      throw InputError("config.json ties " + name + " to " + embedding_ +
                       ", but their weights differ: set tie_word_embeddings to false");
    }
  }
}

// A model that was saved without its head lacks the first part of each name, and of two tied
// tensors either may be the one that was saved.
std::string Pretrained::NameInFiles(const std::string& name) const {
  if (files_.Has(name)) return name;
  if (std::string bare = name.substr(name.find('.') + 1); files_.Has(bare)) return bare;
  return name == embedding_ && files_.Has(tied_head_) ? tied_head_ : name;
}

at::Tensor Pretrained::Read(const TensorSpec& spec) const {
  const at::Tensor stored = files_.Read(NameInFiles(spec.name), ShapeInFiles(spec));
  return spec.transposed ? stored.t().contiguous() : stored;
}

StoredTensor Pretrained::Describe(const TensorSpec& spec) const {
  return {spec.name, ShapeInFiles(spec), files_.Check(NameInFiles(spec.name), ShapeInFiles(spec))};
}

}  // namespace muster
