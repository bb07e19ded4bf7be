#include "agent/storage/snapshot/read_watch.h"

#include <sys/inotify.h>

#include "agent/storage/snapshot/changes.h"

namespace muster {
namespace {

constexpr size_t kMostWatches = 512;

}  // namespace

ReadWatch::ReadWatch(const LaunchRecord& launch, const AttemptFolder& folder) {
  std::vector<const v1::FileEntry*> saves;
  for (const v1::FileEntry& entry : launch.restored()) {
    if (IsPartOfSave({.entry = entry})) saves.push_back(&entry);
  }
  if (saves.empty()) return;
  std::ranges::sort(saves, std::greater(), &v1::FileEntry::modified_nanos);
  saves.resize(std::min(saves.size(), kMostWatches));
  inotify_ = Fd(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  for (const v1::FileEntry* entry : saves) {
    // A watch that is refused could hide a read.
    if (::inotify_add_watch(inotify_.get(), (folder.root / entry->path()).c_str(),
                            IN_ACCESS | IN_CLOSE_NOWRITE | IN_ONESHOT | IN_DONT_FOLLOW) < 0) {
      inotify_.Close();
      return;
    }
  }
}

v1::Resumption ReadWatch::Judge(bool has_saved_anew) {
  if (!inotify_.valid()) return verdict_;
  // Watches of files give events without names.
  inotify_event event = {};
  while (::read(inotify_.get(), &event, sizeof event) > 0) {
    if ((event.mask & (IN_ACCESS | IN_CLOSE_NOWRITE)) != 0) verdict_ = v1::RESUMPTION_RESUMED;
  }
  if (verdict_ == v1::RESUMPTION_UNSPECIFIED && has_saved_anew) {
    verdict_ = v1::RESUMPTION_STARTED_OVER;
  }
  if (verdict_ != v1::RESUMPTION_UNSPECIFIED) inotify_.Close();
  return verdict_;
}

}  // namespace muster
