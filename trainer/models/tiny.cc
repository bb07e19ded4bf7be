#include "trainer/models/tiny.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>
#include <numeric>
#include <sstream>

#include "trainer/models/transformer.h"

namespace muster {
namespace {

constexpr double kRotaryBase = 10000;
constexpr size_t kSampleBytes = 240;
constexpr size_t kSampleContextBytes = 128;
constexpr double kSampleTemperature = 0.7;

}  // namespace

std::vector<float> TinyFrequencies(int64_t head_size) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(std::pow(kRotaryBase, -static_cast<double>(i) / head_size));
  }
  return frequencies;
}

std::string TinyConfigText(const TrainerOptions& options) {
  std::ostringstream json;
  json << "{\n  \"model_type\": \"muster-tiny\",\n  \"vocabulary_size\": 256"
       << ",\n  \"layers\": " << options.layers << ",\n  \"width\": " << options.width
       << ",\n  \"heads\": " << options.heads
       << ",\n  \"sequence_length\": " << options.sequence_length
       << ",\n  \"rotary_base\": " << kRotaryBase << "\n}\n";
  return json.str();
}

std::string SampleText(const Transformer& model, std::vector<int64_t> prompt, uint64_t seed) {
  if (prompt.size() > kSampleContextBytes) prompt.resize(kSampleContextBytes);
  const int64_t length = std::ssize(prompt);
  Batch window = {.rows = 1,
                  .length = length,
                  .inputs = std::move(prompt),
                  .targets = std::vector(length, Batch::kNoTarget),
                  .positions = std::vector<int64_t>(length),
                  .documents = {{0, length}},
                  .token_count = length,
                  .target_count = 1};
  window.targets.back() = 0;
  std::iota(window.positions.begin(), window.positions.end(), 0);

  const at::Generator generator = at::detail::createCPUGenerator(seed);
  std::string sample;
  while (sample.size() < kSampleBytes) {
    const at::Tensor scores = model.Logits(window)[0].to(at::kCPU, at::kFloat).nan_to_num();
    const at::Tensor odds = scores.sub(scores.max()).div(kSampleTemperature).softmax(0);
    window.inputs.push_back(odds.multinomial(1, /*replacement=*/false, generator).item<int64_t>());
    window.inputs.erase(window.inputs.begin());
    sample.push_back(static_cast<char>(window.inputs.back()));
  }
  return sample;
}

}  // namespace muster
