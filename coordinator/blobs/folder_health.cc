#include "coordinator/blobs/folder_health.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kProbesWithinPatience = 6;
// What a soft NFS mount, a dead FUSE daemon or a failed disk gives in place of hanging.
constexpr int kSignsOfDeath[] = {EIO, ESTALE, ENOTCONN, ETIMEDOUT, EHOSTDOWN, EROFS};

// Setting the time is a write that no cache answers, and it needs no room and leaves no file.
int ErrorOfTouching(const fs::path& folder) {
  const Fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const bool works =
      opened.valid() && ::futimens(opened.get(), nullptr) == 0 && ::fsync(opened.get()) == 0;
  return works ? 0 : errno;
}

}  // namespace

struct FolderHealthCheck::Probe {
  void Run(const std::vector<fs::path>& folders, absl::Duration interval) {
    size_t next = 0;
    do {
      for (; next < folders.size() && Try(folders[next]); ++next) {
      }
      if (next == folders.size()) next = 0;
    } while (!is_over.WaitForNotificationWithTimeout(interval));
  }

  bool Try(const fs::path& folder) {
    {
      const absl::MutexLock lock(mutex);
      current = folder;
      if (!failing_since) failing_since = Clock::now();
    }
    const int found = ErrorOfTouching(folder);
    const absl::MutexLock lock(mutex);
    error = std::ranges::count(kSignsOfDeath, found) > 0 ? found : 0;
    if (error == 0) failing_since.reset();
    return error == 0;
  }

  absl::Notification is_over;
  absl::Mutex mutex;
  fs::path current ABSL_GUARDED_BY(mutex);
  std::optional<Clock::time_point> failing_since ABSL_GUARDED_BY(mutex);
  int error ABSL_GUARDED_BY(mutex) = 0;
};

FolderHealthCheck::FolderHealthCheck(std::vector<fs::path> folders, absl::Duration patience)
    : patience_(patience), probe_(std::make_shared<Probe>()) {
  std::thread([probe = probe_, folders = std::move(folders), patience] {
    probe->Run(folders, patience / kProbesWithinPatience);
  }).detach();
}

FolderHealthCheck::~FolderHealthCheck() { probe_->is_over.Notify(); }

absl::Status FolderHealthCheck::Check() const {
  const absl::MutexLock lock(probe_->mutex);
  const std::optional<Clock::time_point> since = probe_->failing_since;
  if (!since || absl::FromChrono(Clock::now() - *since) < patience_) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "the folder ", Printable(probe_->current.native()), " has taken no write for ",
      absl::FormatDuration(patience_),
      probe_->error == 0 ? "" : " (" + std::generic_category().message(probe_->error) + ")",
      "; check its disk or mount"));
}

}  // namespace muster
