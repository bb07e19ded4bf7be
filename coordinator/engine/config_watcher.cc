#include "coordinator/engine/config_watcher.h"

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"

namespace muster {
namespace {

// Polling follows editors that rename, links that are swapped, and network file systems alike.
constexpr absl::Duration kReadInterval = absl::Milliseconds(500);

}  // namespace

ConfigWatcher::ConfigWatcher(ConfigSource source, Apply apply)
    : source_(std::move(source)), apply_(std::move(apply)) {
  if (!source_.file.empty()) thread_ = std::thread(&ConfigWatcher::Watch, this);
}

ConfigWatcher::~ConfigWatcher() {
  stopping_.Notify();
  if (thread_.joinable()) thread_.join();
}

std::string ConfigWatcher::TextOf(const fs::path& file) {
  std::error_code error;
  // A pipe can be read only once.
  return fs::is_regular_file(file, error) ? ReadFile(file, kMiB).value_or("") : "";
}

void ConfigWatcher::Watch() {
  std::string tried = source_.text;
  std::string seen = tried;
  while (!stopping_.WaitForNotificationWithTimeout(kReadInterval)) {
    const std::string before = std::exchange(seen, TextOf(source_.file));
    // One that is empty or still changing is being written.
    if (seen == tried || seen != before || seen.empty()) continue;
    const absl::Status status = Reload("").status();
    if (status.ok() || absl::IsInvalidArgument(status)) tried = seen;
  }
}

absl::StatusOr<std::vector<std::string>> ConfigWatcher::Reload(const std::string& user) {
  if (source_.file.empty()) {
    return ApiError(v1::ERROR_REASON_INVALID_CONFIG,
                    "the coordinator has no config file to read; start it with --config FILE");
  }
  if (std::error_code error; !fs::is_regular_file(source_.file, error)) {
    return ApiError(v1::ERROR_REASON_INVALID_CONFIG,
                    "the config file " + source_.file.string() +
                        " is gone or no plain file, and nothing was changed; put one there");
  }
  if (FileSize(source_.file) == 0) {
    return ApiError(
        v1::ERROR_REASON_INVALID_CONFIG,
        "the config file is empty, and nothing was changed; write `{}` into it to drop all rules");
  }
  const absl::MutexLock lock(mutex_);
  absl::StatusOr<Reread> read = source_.read();
  error_ = read.status().message();
  if (!read.ok()) {
    LOG(ERROR) << "the config file is rejected, and the last good one still applies: " << error_;
    return ApiError(v1::ERROR_REASON_INVALID_CONFIG, error_ + "; nothing was changed");
  }
  RETURN_IF_ERROR(apply_(read->cluster, user));
  LOG(INFO) << "the config file applies"
            << (read->needs_restart.empty() ? "" : ", but these need a restart: ")
            << absl::StrJoin(read->needs_restart, ", ");
  return std::move(read->needs_restart);
}

std::string ConfigWatcher::error() const {
  const absl::MutexLock lock(mutex_);
  return error_;
}

}  // namespace muster
