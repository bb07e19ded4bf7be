#include "trainer/checkpoint/outputs.h"

#include <cmath>
#include <limits>
#include <map>
#include <optional>

#include "common/training/json.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/data/files.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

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

void WriteTrained(const std::string& path, const TrainingRun& run, const Pretrained* base,
                  Replica& replica, int rank) {
  std::optional<ModelFile> file;
  if (rank == 0) file.emplace(path, TrainedTensors(run.config, run.options), base);
  for (const Weights::Trained& tensor : replica.weights().trained()) {
    const at::Tensor values = replica.optimizer().Collect(Optimizer::kWeights, tensor);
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

void WriteMerged(const std::string& path, const TrainingRun& run, const Pretrained& base,
                 Replica& replica, int rank) {
  Adapters adapters;
  for (const Weights::Trained& tensor : replica.weights().trained()) {
    adapters[tensor.spec.name] = replica.optimizer().Collect(Optimizer::kWeights, tensor);
  }
  if (rank != 0) return;
  const double scale = run.options.lora_alpha / run.options.lora_rank;
  const std::vector<TensorSpec> specs = BaseTensors(run.config);
  ModelFile file(path, specs, &base);
  for (const TensorSpec& spec : specs) {
    file.Add(spec, Merged(spec, base, replica.weights(), adapters, scale));
  }
}

std::string AdapterConfigText(const TrainingRun& run) {
  const TrainerOptions& options = run.options;
  const bool from_hub = !run.source->repository().empty();
  const double alpha = options.lora_alpha;
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", from_hub ? run.source->repository() : options.model},
      {"revision", from_hub ? Json(run.source->commit()) : Json()},
      {"r", options.lora_rank},
      {"lora_alpha", alpha == std::floor(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
      {"lora_dropout", options.lora_dropout},
      {"target_modules", options.lora_targets},
      {"fan_in_fan_out", run.config.transposed_matrices},
      {"bias", "none"},
      {"inference_mode", true},
  };
  return DumpJson(config, 2) + "\n";
}

}  // namespace

void WriteModel(const std::string& folder, const TrainingRun& run, const Pretrained* base,
                Replica& replica, int rank) {
  const bool is_full = run.options.method == Method::kFull;
  const bool is_adapter = !is_full && run.options.output == OutputKind::kAdapter;
  if (is_adapter) {
    WriteTrained(folder + "/adapter_model.safetensors", run, nullptr, replica, rank);
  } else if (is_full) {
    WriteTrained(folder + "/model.safetensors", run, base, replica, rank);
  } else {
    WriteMerged(folder + "/model.safetensors", run, *base, replica, rank);
  }
  if (rank != 0) return;

  // transformers would apply an adapter that an earlier run left here on top of a whole model.
  if (!is_adapter) std::filesystem::remove(folder + "/adapter_config.json");
  if (base == nullptr) return ReplaceFile(folder + "/config.json", TinyConfigText(run.options));
  if (is_adapter) ReplaceFile(folder + "/adapter_config.json", AdapterConfigText(run));
  for (const std::filesystem::path& file : run.companions) {
    ReplaceFile(folder / file.filename(),
                OrThrow(ReadFile(file, std::numeric_limits<int64_t>::max())));
  }
}

}  // namespace muster
