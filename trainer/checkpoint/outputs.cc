#include "trainer/checkpoint/outputs.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "trainer/checkpoint/files.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/models/tiny.h"

namespace muster {
namespace {

using Json = nlohmann::ordered_json;
using Adapters = std::map<std::string, at::Tensor>;

// A file that is written a tensor at a time, in the pretrained model's types and orientation.
class ModelFile {
 public:
  ModelFile(const std::string& path, const std::vector<TensorSpec>& specs, const Pretrained* base)
      : file_(path) {
    for (const TensorSpec& spec : specs) {
      contents_.push_back(base != nullptr ? base->Describe(spec)
                                          : StoredTensor{spec.name, spec.shape});
    }
    file_.Write(SafetensorsHeader(contents_));
  }

  void Add(const TensorSpec& spec, const at::Tensor& values) {
    const at::Tensor oriented = spec.transposed ? values.t() : values;
    file_.Write(BytesOf(oriented.to(contents_[written_].type).contiguous()));
    if (++written_ == contents_.size()) file_.Commit();
  }

 private:
  ReplacementFile file_;
  std::vector<StoredTensor> contents_;
  size_t written_ = 0;
};

void WriteTrained(const std::string& path, const Recipe& recipe, const Pretrained* base,
                  Learner& learner, int rank) {
  std::optional<ModelFile> file;
  if (rank == 0) file.emplace(path, TrainedTensors(recipe.config, recipe.options), base);
  for (const Weights::Trained& tensor : learner.weights().trained()) {
    const at::Tensor values = learner.optimizer().Collect(Optimizer::kWeights, tensor);
    if (file) file->Add(tensor.spec, values);
  }
}

// A QLoRA adapter has learnt to fit the quantized weights, so those are what it is added to.
at::Tensor Merged(const TensorSpec& spec, const Pretrained& base, const Weights& weights,
                  const Adapters& adapters, double scale) {
  const Nf4Matrix* quantized = weights.FindQuantized(spec.name);
  at::Tensor values =
      quantized != nullptr ? quantized->Dequantize(at::kFloat).cpu() : base.Read(spec);
  const std::string module = spec.name.substr(0, spec.name.rfind('.'));
  if (!spec.is_linear || !adapters.contains(AdapterName(module, 'A'))) return values;
  return values.to(at::kFloat)
      .addmm_(adapters.at(AdapterName(module, 'B')), adapters.at(AdapterName(module, 'A')), 1,
              scale);
}

void WriteMerged(const std::string& path, const Recipe& recipe, const Pretrained& base,
                 Learner& learner, int rank) {
  Adapters adapters;
  for (const Weights::Trained& tensor : learner.weights().trained()) {
    adapters[tensor.spec.name] = learner.optimizer().Collect(Optimizer::kWeights, tensor);
  }
  if (rank != 0) return;
  const double scale = recipe.options.lora_alpha / recipe.options.lora_rank;
  const std::vector<TensorSpec> specs = BaseTensors(recipe.config);
  ModelFile file(path, specs, &base);
  for (const TensorSpec& spec : specs) {
    file.Add(spec, Merged(spec, base, learner.weights(), adapters, scale));
  }
}

std::string AdapterConfigText(const Recipe& recipe) {
  const TrainerOptions& options = recipe.options;
  const bool from_hub = !recipe.source->repository().empty();
  const double alpha = options.lora_alpha;
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", from_hub ? recipe.source->repository() : options.model},
      {"revision", from_hub ? Json(recipe.source->commit()) : Json()},
      {"r", options.lora_rank},
      {"lora_alpha", alpha == std::floor(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
      {"lora_dropout", options.lora_dropout},
      {"target_modules", options.lora_targets},
      {"fan_in_fan_out", recipe.config.architecture == Architecture::kGpt2},
      {"bias", "none"},
      {"inference_mode", true},
  };
  return config.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

void WriteModel(const std::string& folder, const Recipe& recipe, const Pretrained* base,
                Learner& learner, int rank) {
  const bool is_full = recipe.options.method == Method::kFull;
  const bool is_adapter = !is_full && recipe.options.output == OutputKind::kAdapter;
  if (is_adapter) {
    WriteTrained(folder + "/adapter_model.safetensors", recipe, nullptr, learner, rank);
  } else if (is_full) {
    WriteTrained(folder + "/model.safetensors", recipe, base, learner, rank);
  } else {
    WriteMerged(folder + "/model.safetensors", recipe, *base, learner, rank);
  }
  if (rank != 0) return;

  // transformers would apply an adapter that an earlier run left here on top of a whole model.
  if (!is_adapter) std::filesystem::remove(folder + "/adapter_config.json");
  if (base == nullptr) return WriteFile(folder + "/config.json", TinyConfigText(recipe.options));
  if (is_adapter) WriteFile(folder + "/adapter_config.json", AdapterConfigText(recipe));
  for (const std::filesystem::path& file : recipe.companions) {
    WriteFile(folder / file.filename(), ReadFile(file));
  }
}

}  // namespace muster
