#include "common/config/daemon_flags.h"
#include "common/os/daemon/daemon.h"
#include "common/os/daemon/logs.h"
#include "common/text/printable.h"
#include "coordinator/engine/join_command.h"
#include "coordinator/engine/leadership.h"
#include "coordinator/engine/restore_command.h"
#include "coordinator/engine/service_manager.h"
#include "coordinator/engine/settings.h"
#include "muster/v1/job.pb.h"

namespace muster {
namespace {

// The unit starts a coordinator again after any exit but that for a wrong setting.
constexpr int kWrongSetting = 2;
constexpr int kWorthRetrying = 1;

bool NamesMissingPath(const ServerOptions& options) {
  std::error_code ignored;
  const auto is_missing = [&](const fs::path& path) {
    return !path.empty() && !fs::exists(path, ignored);
  };
  return is_missing(options.config.file) ||
         std::ranges::any_of(options.storage.shared_folders, is_missing);
}

int Main(int argc, char** argv) {
  if (argc > 1 && argv[1] == std::string_view("restore")) return RestoreMain(argc - 1, argv + 1);
  if (argc > 1 && argv[1] == std::string_view("join-command")) {
    return JoinCommandMain(argc - 1, argv + 1);
  }
  ServerOptions options;
  bool has_lifeline = false;
  if (const auto exit_code = ReadSettings(argc, argv, options, has_lifeline)) {
    // At boot, what is wrong with a file or a folder may be only that its mount is late.
    const bool may_pass = HasServiceManager() && NamesMissingPath(options);
    return *exit_code == kWrongSetting && may_pass ? kWorthRetrying : *exit_code;
  }
  // Builds the job file's declarations now. ThreadSanitizer cannot see the lock that guards their
  // first use.
  v1::JobSpec::descriptor();
  Daemon daemon(has_lifeline);
  UseLogFormat(options.json_logs, has_lifeline);
  const absl::Status status = RunCoordinator(std::move(options), daemon);
  if (!status.ok()) NotifyServiceManager("STATUS=" + Printable(status.message()));
  const int exit_code = config::DaemonExitCode(status);
  return exit_code == kWrongSetting && HasServiceManager() ? kWorthRetrying : exit_code;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { return muster::Main(argc, argv); }
