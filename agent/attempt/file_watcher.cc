#include "agent/attempt/file_watcher.h"

#include <sys/inotify.h>

#include <cstring>

namespace muster {

FileWatcher::FileWatcher()
    : inotify_(::inotify_init1(IN_CLOEXEC)), thread_(&FileWatcher::Run, this) {}

FileWatcher::~FileWatcher() {
  closing_.Notify();
  thread_.join();
}

int FileWatcher::Watch(const fs::path& folder, Wakeup& wakeup) {
  const absl::MutexLock lock(mutex_);
  const int watch = ::inotify_add_watch(inotify_.get(), folder.c_str(), IN_MODIFY);
  if (watch >= 0) wakeups_[watch] = &wakeup;
  return watch;
}

void FileWatcher::Forget(int watch) {
  const absl::MutexLock lock(mutex_);
  if (wakeups_.erase(watch) > 0) ::inotify_rm_watch(inotify_.get(), watch);
}

void FileWatcher::Run() {
  while (WaitForAny({closing_.fd(), inotify_.get()}) != closing_.fd()) {
    char events[4096];
    const ssize_t size = ::read(inotify_.get(), events, sizeof events);
    const absl::MutexLock lock(mutex_);
    inotify_event event = {};
    for (ssize_t offset = 0; offset < size; offset += sizeof event + event.len) {
      std::memcpy(&event, events + offset, sizeof event);
      if (const auto found = wakeups_.find(event.wd); found != wakeups_.end()) {
        found->second->Notify();
      }
    }
  }
}

}  // namespace muster
