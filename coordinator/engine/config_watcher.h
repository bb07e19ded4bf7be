// Applies the config file whenever it changes, whole or not at all. Thread-safe.
#pragma once

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/os/files.h"
#include "coordinator/core/options.h"

namespace muster {

struct Reread {
  ClusterOptions cluster;
  std::vector<std::string> needs_restart;  // Other settings that differ from those of the start.
};

struct ConfigSource {
  fs::path file;     // Empty if there is none.
  std::string text;  // At the start, or just before.
  std::function<absl::StatusOr<Reread>()> read;
};

class ConfigWatcher {
 public:
  using Apply = std::function<absl::Status(const ClusterOptions&, const std::string& user)>;

  ConfigWatcher(ConfigSource source, Apply apply);
  ~ConfigWatcher();

  // Returns the settings that need a restart. INVALID_CONFIG if the file is wrong. `user` asked
  // for it, or is empty.
  absl::StatusOr<std::vector<std::string>> Reload(const std::string& user);
  // Why the file was last rejected; empty if it applies.
  std::string error() const;

  // Empty if it cannot be read.
  static std::string TextOf(const fs::path& file);

 private:
  void Watch();

  const ConfigSource source_;
  const Apply apply_;
  mutable absl::Mutex mutex_;
  std::string error_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster
