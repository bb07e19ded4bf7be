#include "trainer/data/hub/model_source.h"

#include <algorithm>
#include <limits>
#include <set>

#include "common/os/files.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/training/fields.h"
#include "common/training/input_error.h"
#include "common/training/model_config.h"
#include "common/training/trust.h"
#include "trainer/data/hub/hub_source.h"

namespace muster {
namespace {

constexpr int64_t kMostIndexBytes = 16 << 20;
constexpr size_t kMostShards = 1000;
constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

bool IsLfsPointer(const fs::path& path) {
  const absl::StatusOr<Fd> file = OpenFile(path, O_RDONLY);
  return file.ok() &&
         ReadAt(*file, 0, kLfsPointerStart.size(), path).value_or("") == kLfsPointerStart;
}

class FolderSource final : public ModelSource {
 public:
  explicit FolderSource(const std::string& folder) : ModelSource(folder), folder_(folder) {}
  std::string repository() const override { return ""; }
  std::string commit() const override { return ""; }

 private:
  std::optional<fs::path> Fetch(const std::string& name, int64_t) override {
    return Has(name) ? std::optional(folder_ / name) : std::nullopt;
  }

  bool Has(const std::string& name) override {
    std::error_code error;
    const fs::file_status status = fs::status(folder_ / name, error);
    if (status.type() == fs::file_type::not_found) return false;
    if (!fs::is_regular_file(status) || !OpenFile(folder_ / name, O_RDONLY).ok()) {
      throw InputError("cannot read " + (folder_ / name).string() +
                       ": it must be a file that this user may read");
    }
    if (name.ends_with(".safetensors") && IsLfsPointer(folder_ / name)) {
      throw InputError((folder_ / name).string() +
                       " is only a Git LFS pointer: run `git lfs pull` there");
    }
    return true;
  }

  void ConfirmAbsent(const std::string&) const override {}

  fs::path folder_;
};

// Links are followed first, so that one cannot lend its name to another folder.
void RequireTrustedFolder(const TrainerOptions& options) {
  const fs::path folder = fs::canonical(options.model);
  const fs::path relative = folder.lexically_relative(fs::current_path());
  if (IsTrustedModel(options.trusted_models, folder.string())) return;
  const bool is_in_workdir = *relative.begin() != "..";
  RequireTrustedModel(options.trusted_models, (is_in_workdir ? "." / relative : folder).string());
}

}  // namespace

std::unique_ptr<ModelSource> ModelSource::Open(const TrainerOptions& options,
                                               FetchSettings settings) {
  std::error_code error;
  if (fs::is_directory(options.model, error)) {
    if (options.given.contains("revision")) {
      throw InputError("revision applies only to a model on the hub, and " + Quoted(options.model) +
                       " is a folder: remove it");
    }
    RequireTrustedFolder(options);
    return std::make_unique<FolderSource>(options.model);
  }
  if (fs::exists(options.model, error)) {
    throw InputError("the model " + Quoted(options.model) +
                     " is a file: name the folder that holds config.json");
  }
  if (!IsRepositoryName(options.model)) {
    throw InputError("the model " + Quoted(options.model) +
                     " is neither a folder nor a hub name such as owner/name; a relative path "
                     "starts at the job's workdir");
  }
  return OpenHubSource(options, std::move(settings));
}

std::optional<fs::path> ModelSource::File(const std::string& name) {
  return Fetch(name, std::numeric_limits<int64_t>::max());
}

std::optional<std::string> ModelSource::Text(const std::string& name, int64_t most_bytes) {
  const std::optional<fs::path> path = Fetch(name, most_bytes);
  if (!path) return std::nullopt;
  absl::StatusOr<std::string> text = ReadFile(*path, most_bytes);
  if (absl::IsOutOfRange(text.status())) ThrowTooLarge(name, most_bytes);
  if (!text.ok())
    throw InputError(std::string(text.status().message()) + ": check its permissions");
  if (text->starts_with(kLfsPointerStart)) {
    throw InputError(path->string() + " is only a Git LFS pointer: run `git lfs pull` there");
  }
  return *std::move(text);
}

std::string ModelSource::RequiredText(const std::string& name, int64_t most_bytes,
                                      const std::string& advice) {
  std::optional<std::string> text = Text(name, most_bytes);
  if (!text) ThrowMissing(name, advice);
  return std::move(*text);
}

std::string ModelSource::ConfigText() {
  return RequiredText("config.json", kMostConfigBytes,
                      "name a whole model in the format of transformers, not an adapter or GGUF");
}

std::vector<std::string> ModelSource::WeightNames() {
  const std::string whole = "model.safetensors";
  const std::string index = whole + ".index.json";
  if (Has(whole)) return {whole};
  const std::optional<std::string> text = Text(index, kMostIndexBytes);
  if (!text) {
    ConfirmAbsent(index);
    ThrowMissing(whole,
                 "pickled weights such as pytorch_model.bin can run code and are never read; "
                 "convert them with save_pretrained of transformers");
  }
  const Json json = ParseJson(*text, index);
  const JsonFields fields(json, index);
  const Json& files = fields["weight_map"];
  if (!files.is_object() || files.empty())
    fields.Fail("weight_map", "must name the file of each tensor");
  std::set<std::string> names;
  for (const Json& file : files) {
    const std::string name = file.is_string() ? *StringIn(file) : DumpJson(file);
    if (!name.ends_with(".safetensors") || !IsPlainName(name)) {
      fields.Fail("weight_map",
                  "names " + Quoted(name) +
                      ", which is not a safetensors file beside it: choose another model");
    }
    names.insert(name);
  }
  if (names.size() > kMostShards) fields.Fail("weight_map", "names more than 1000 files");
  return {names.begin(), names.end()};
}

void ModelSource::CheckWeights() {
  for (const std::string& name : WeightNames()) {
    if (!Has(name)) ThrowMissing(name, "its index names that shard, so the model is incomplete");
  }
}

std::vector<fs::path> ModelSource::Weights() {
  std::vector<fs::path> paths;
  for (const std::string& name : WeightNames()) {
    const std::optional<fs::path> path = File(name);
    if (!path) ThrowMissing(name, "its index names that shard, so the model is incomplete");
    paths.push_back(*path);
  }
  return paths;
}

std::vector<fs::path> ModelSource::TokenizerFiles() {
  std::vector<fs::path> paths;
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "chat_template.jinja", "tokenizer.model", "generation_config.json"}) {
    if (const std::optional<fs::path> path = File(name)) paths.push_back(*path);
  }
  return paths;
}

void ModelSource::ThrowMissing(const std::string& name, const std::string& advice) const {
  ConfirmAbsent(name);
  throw InputError("the model " + Quoted(model_) + " has no " + name + ": " + advice);
}

void ModelSource::ThrowTooLarge(const std::string& name, int64_t most_bytes) const {
  throw InputError(name + " of the model " + Quoted(model_) + " is larger than " +
                   FormatBytes(most_bytes) + ": choose another model");
}

}  // namespace muster
