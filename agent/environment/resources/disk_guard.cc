#include "agent/environment/resources/disk_guard.h"

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr absl::Duration kMarginInterval = absl::Milliseconds(250);
constexpr int kPausesPerMarginLook = 10;  // For a disk that stays short.

// What should stay free; nothing while it is.
std::optional<int64_t> MissedMargin(const fs::path& folder) {
  std::error_code error;
  const fs::space_info disk = fs::space(folder, error);
  const uintmax_t margin = std::min<uintmax_t>(2 * kGiB, disk.capacity / 20);
  if (error || disk.available >= margin) return std::nullopt;
  return static_cast<int64_t>(margin);
}

// What deleting its folders would free on this device. An input that is linked from the cache would
// stay.
int64_t BytesOf(const AttemptUsage& attempt, dev_t device) {
  const Impersonation owner(attempt.ids);
  int64_t bytes = 0;
  for (const fs::path& folder : attempt.folders) {
    std::error_code error;
    if (fs::is_symlink(folder, error)) continue;
    fs::recursive_directory_iterator it(folder, fs::directory_options::skip_permission_denied,
                                        error);
    for (; !error && it != fs::end(it); it.increment(error)) {
      struct stat info = {};
      if (::lstat(it->path().c_str(), &info) != 0 || info.st_dev != device) {
        it.disable_recursion_pending();
      } else if (info.st_nlink == 1) {
        bytes += info.st_blocks * S_BLKSIZE;
      }
    }
  }
  return bytes;
}

}  // namespace

DiskGuard::DiskGuard(const UsageRegistry& attempts, fs::path folder,
                     std::function<void()> make_room)
    : attempts_(attempts),
      folder_(std::move(folder)),
      make_room_(std::move(make_room)),
      thread_(kMarginInterval, [this] { return Poll(); }) {}

absl::Duration DiskGuard::Poll() {
  const absl::Time start = SteadyNow();
  if (MissedMargin(folder_)) make_room_();
  // A job that holds less than that is not what has filled the disk.
  if (const std::optional<int64_t> margin = MissedMargin(folder_)) EvictLargest(2 * *margin);
  return std::clamp(kPausesPerMarginLook * (SteadyNow() - start), kMarginInterval,
                    absl::Seconds(5));
}

void DiskGuard::EvictLargest(int64_t least_bytes) {
  const std::vector<AttemptUsage> attempts = attempts_.List();
  struct stat disk = {};
  // A job that is alone harms only itself, and one that was evicted is about to free its room.
  if (attempts.size() < 2 || std::ranges::count(attempts, evicted_, &AttemptUsage::mark) > 0 ||
      ::stat(folder_.c_str(), &disk) != 0) {
    return;
  }
  const AttemptUsage* largest = nullptr;
  int64_t most = least_bytes;
  for (const AttemptUsage& attempt : attempts) {
    const int64_t excess = BytesOf(attempt, disk.st_dev) - attempt.reserved_disk_bytes;
    if (excess <= most) continue;
    most = excess;
    largest = &attempt;
  }
  if (largest == nullptr || !MissedMargin(folder_)) return;
  evicted_ = largest->mark;
  attempts_.Evict(evicted_, absl::StrCat("the job was killed before it filled the node's disk for "
                                         "other jobs; it held ",
                                         FormatBytes(most), " more than it had reserved"));
}

}  // namespace muster
