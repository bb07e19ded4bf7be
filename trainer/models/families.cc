#include "trainer/models/families.h"

#include <map>
#include <vector>

#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "common/training/input_error.h"
#include "trainer/models/family.h"

namespace muster {
namespace {

using FamilyReader = ModelConfig (*)(const JsonFields&);

FamilyReader FindFamily(const JsonFields& fields) {
#define MUSTER_FAMILY_ENTRY(model_type, read) {model_type, read},
  static const std::map<std::string_view, FamilyReader> kFamilies = {
      MUSTER_MODEL_FAMILIES(MUSTER_FAMILY_ENTRY)};
#undef MUSTER_FAMILY_ENTRY
  const std::string type = fields.Text("model_type");
  if (kFamilies.contains(type)) return kFamilies.at(type);
  std::vector<std::string_view> known;
  known.reserve(kFamilies.size());
  for (const auto& family : kFamilies) known.push_back(family.first);
  fields.Refuse("model_type", "choose a model of type " + Alternatives(known));
}

void RefuseOtherKinds(const JsonFields& fields) {
  if (fields.Has("quantization_config")) {
    fields.Refuse("quantization_config",
                  "name the unquantized model, and set `method: qlora` for 4-bit weights");
  }
  if (!FieldOf(fields["auto_map"], "AutoModelForCausalLM").is_null()) {
    fields.Refuse("auto_map", "the trainer runs no code from a model's repository");
  }
  for (const char* name :
       {"add_cross_attention", "is_encoder_decoder", "rope_interleaved", "pruned_heads",
        "num_experts", "num_local_experts", "attn_logit_softcapping", "final_logit_softcapping",
        "clip_qkv", "use_mrope", "dual_chunk_attention_config", "per_layer_config"}) {
    if (fields.Has(name) && fields[name] != false && fields[name] != Json::object()) {
      fields.Refuse(name, "choose a model without it");
    }
  }
  if (!fields.Flag("is_causal", true)) fields.Refuse("is_causal", "choose a causal model");
  for (const Json& name : fields.List("architectures")) {
    const std::string text = name.is_string() ? *StringIn(name) : DumpJson(name);
    if (!text.ends_with("ForCausalLM") && !text.ends_with("LMHeadModel")) {
      fields.Fail("architectures", Quoted(text) +
                                       " is not supported: choose a model that predicts the next "
                                       "token, such as a LlamaForCausalLM");
    }
  }
}

}  // namespace

Activation ReadActivation(const JsonFields& fields, const char* name, const char* fallback) {
  const std::string text = fields.Text(name, fallback);
  if (text == "silu" || text == "swish") return Activation::kSilu;
  if (text == "gelu") return Activation::kGelu;
  if (text == "gelu_new" || text == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  if (text == "relu") return Activation::kRelu;
  fields.Refuse(name, "choose a model with silu, gelu, gelu_new, gelu_pytorch_tanh or relu");
}

ModelConfig ParseModelConfig(std::string_view json) {
  if (std::ssize(json) > kMostConfigBytes) {
    throw InputError("config.json is larger than " + FormatBytes(kMostConfigBytes) +
                     ": it cannot be a model's configuration");
  }
  const Json file = ParseJson(json, "config.json");
  const JsonFields fields(file, "config.json");
  const FamilyReader read = FindFamily(fields);
  RefuseOtherKinds(fields);
  ModelConfig config = read(fields);
  config.model_type = fields.Text("model_type");
  return config;
}

}  // namespace muster
