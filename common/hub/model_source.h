// Finds a model's files: in a folder, or on a Hugging Face hub by way of the standard cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/options.h"

namespace muster {

// The hub does not answer or is switched off, and the cache lacks what is needed. Unlike an
// InputError, this says nothing against the model.
class HubUnreachable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct FetchSettings {
  // Gets a line for the user when a long download starts, every few seconds of it, and so on.
  std::function<void(std::string_view)> report = {};
  // Asked several times a second while waiting. True ends the fetch with a std::runtime_error.
  std::function<bool()> cancelled = {};
  // One short try for each request, for checks that a person is waiting for.
  bool impatient = false;
};

// Any number of processes may fetch the same model at once; one of them downloads each file.
// Not thread-safe. Everything here throws InputError or HubUnreachable.
class ModelSource {
 public:
  // Reads `model`, `revision` and `trusted_models`, and fetches no file yet. Not for `tiny`.
  static std::unique_ptr<ModelSource> Open(const TrainerOptions& options,
                                           FetchSettings settings = {});
  virtual ~ModelSource() = default;

  // The repository that the name leads to after any renaming, and its commit. Empty for a folder.
  virtual std::string repository() const = 0;
  virtual std::string commit() const = 0;

  // Where the file is on this machine, after fetching it; nothing if the model has no such file.
  virtual std::optional<std::filesystem::path> File(const std::string& name) = 0;

  // The file's content. Throws if it has more than `most_bytes`.
  std::optional<std::string> Text(const std::string& name, int64_t most_bytes);

  // config.json, which must be there.
  std::string ConfigText();

  // Throws unless there are safetensors weights and they may be read. Fetches none of them.
  void CheckWeights();

  // model.safetensors, or the shards that its index names.
  std::vector<std::filesystem::path> Weights();

  // Those of tokenizer.json and its companions that the model has: what belongs beside new weights.
  // The last part of each path is the file's proper name; the file may be a symbolic link.
  std::vector<std::filesystem::path> TokenizerFiles();

 protected:
  explicit ModelSource(std::string name) : name_(std::move(name)) {}
  const std::string& name() const { return name_; }

 private:
  // The file's size, learnt without fetching it; nothing if the model has no such file.
  virtual std::optional<int64_t> Size(const std::string& name) = 0;
  std::vector<std::string> WeightNames();

  std::string name_;
};

}  // namespace muster
