#include "trainer/models/layers/model_inputs.h"

#include <utility>
#include <vector>

#include "trainer/kernels/upload.h"

namespace muster {
namespace {

// Matrix libraries prepare and cache a kernel for each shape, so counts are rounded to keep the
// shapes few.
size_t Rounded(size_t count) {
  constexpr size_t kUnit = 16;
  return count == 0 ? kUnit : (count + kUnit - 1) / kUnit * kUnit;
}

}  // namespace

ModelInputs MakeModelInputs(const Batch& batch, c10::Device device) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> scored;
  std::vector<int64_t> targets;
  std::vector<Document> documents;
  for (const Document& document : batch.documents) {
    documents.push_back({std::ssize(tokens), document.length});
    for (int64_t i = document.start; i < document.start + document.length; ++i) {
      if (batch.targets[i] != Batch::kNoTarget) {
        scored.push_back(std::ssize(tokens));
        targets.push_back(batch.targets[i]);
      }
      tokens.push_back(batch.inputs[i]);
      positions.push_back(batch.positions[i]);
    }
  }
  if (const int64_t fillers = Rounded(tokens.size()) - tokens.size(); fillers > 0) {
    documents.push_back({std::ssize(tokens), fillers});
    tokens.resize(tokens.size() + fillers);
    positions.resize(tokens.size());
  }
  scored.resize(Rounded(scored.size()));
  targets.resize(scored.size(), Batch::kNoTarget);
  return {.tokens = Upload(tokens, device),
          .positions = Upload(positions, device),
          .layout = {std::move(documents), device},
          .scored = Upload(scored, device),
          .targets = Upload(targets, device)};
}

}  // namespace muster
