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

  // Why only the cache is being used; empty if the hub answers, and for a folder.
  virtual std::string outage() const { return ""; }

  // Where the file is on this machine, after fetching it; nothing if the model has no such file.
  std::optional<std::filesystem::path> File(const std::string& name);

  // The file's content. Throws if it has more than `most_bytes`.
  std::optional<std::string> Text(const std::string& name, int64_t most_bytes);

  // Like Text, but the file must be there. `advice` ends the error's message.
  std::string RequiredText(const std::string& name, int64_t most_bytes, const std::string& advice);
  std::string ConfigText();

  // Throws unless there are safetensors weights and they may be read. Fetches none of them.
  void CheckWeights();

  // model.safetensors, or the shards that its index names.
  std::vector<std::filesystem::path> Weights();

  // Those of tokenizer.json and its companions that the model has: what belongs beside new weights.
  // The last part of each path is the file's proper name; the file may be a symbolic link.
  std::vector<std::filesystem::path> TokenizerFiles();

 protected:
  explicit ModelSource(std::string model) : model_(std::move(model)) {}
  [[noreturn]] void ThrowTooLarge(const std::string& name, int64_t most_bytes) const;

 private:
  virtual std::optional<std::filesystem::path> Fetch(const std::string& name,
                                                     int64_t most_bytes) = 0;
  // Fetches nothing. Throws if the file may not be read.
  virtual bool Has(const std::string& name) = 0;
  // Throws HubUnreachable if a file that was not found may yet be on the hub.
  virtual void ConfirmAbsent(const std::string& name) const = 0;

  [[noreturn]] void ThrowMissing(const std::string& name, const std::string& advice) const;
  std::vector<std::string> WeightNames();

  std::string model_;
};

}  // namespace muster
