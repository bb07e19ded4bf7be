#include "common/os/daemon/daemon.h"

#include <sys/resource.h>

#include <csignal>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"

namespace muster {

Daemon::Daemon(bool has_lifeline)
    : signals_({SIGINT, SIGTERM, SIGHUP}), has_lifeline_(has_lifeline) {
  std::signal(SIGPIPE, SIG_IGN);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  // The usual 1024 files are too few for one connection per node, or one pipe per rank.
  if (rlimit files = {}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

std::optional<Daemon::Stop> Daemon::WaitForStop(absl::Duration timeout) {
  for (;;) {
    const std::optional<int> ready =
        WaitForAny({signals_.fd(), own_request_.fd(), has_lifeline_ ? STDIN_FILENO : -1}, timeout);
    if (!ready) return std::nullopt;
    if (ready == signals_.fd()) {
      signals_.Take();
      return Stop::kSignal;
    }
    if (ready == own_request_.fd()) {
      own_request_.Clear();
      return Stop::kOwnRequest;
    }
    if (char ignored = 0; ::read(STDIN_FILENO, &ignored, 1) <= 0) {
      has_lifeline_ = false;
      return Stop::kLifelineClosed;
    }
  }
}

}  // namespace muster
