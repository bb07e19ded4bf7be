// Lets a script rename a file or a folder into or out of its own, as it could if it were not
// confined. The kernel refuses that between two mounts, even of one file system.
//
// By system calls, since older C libraries have no symbol for some of these.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

#pragma weak dlsym

namespace muster::preload {
namespace {

int RenameInKernel(const char* from, const char* to) {
  return static_cast<int>(::syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0));
}

// Whoever still has the file open would go on writing to the old one.
bool HasWriter(int file) {
  if (::syscall(SYS_fcntl, file, F_SETLEASE, F_RDLCK) != 0) return true;
  ::syscall(SYS_fcntl, file, F_SETLEASE, F_UNLCK);
  return false;
}

bool CopyModeAndTimes(const struct stat& info, int copy) {
  const timespec times[] = {info.st_atim, info.st_mtim};
  return ::syscall(SYS_fchmod, copy, info.st_mode & 0777) == 0 &&
         ::syscall(SYS_utimensat, copy, nullptr, times, 0) == 0;
}

bool Copy(int source, const struct stat& info, int copy) {
  constexpr size_t kBytesPerCall = size_t{1} << 30;
  for (int64_t sent = 1; sent != 0;) {
    sent = ::syscall(SYS_sendfile, copy, source, nullptr, kBytesPerCall);
    if (sent < 0 && errno != EINTR) return false;
  }
  return CopyModeAndTimes(info, copy);
}

class Descriptor {
 public:
  Descriptor(int folder, const char* name, int flags)
      : fd_(static_cast<int>(
            ::syscall(SYS_openat, folder, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600))) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::syscall(SYS_close, fd_); }
  int get() const { return fd_; }

 private:
  int fd_;
};

bool Stat(int folder, const char* name, struct stat& info) {
  return ::syscall(SYS_newfstatat, folder, name, &info, AT_SYMLINK_NOFOLLOW) == 0;
}

// Whether `visit` holds for each name in the folder. It stops at the first for which it does not.
template <typename Visit>
bool ForEach(int folder, const Visit& visit) {
  alignas(dirent64) char entries[1024];
  for (;;) {
    const int64_t size = ::syscall(SYS_getdents64, folder, entries, sizeof entries);
    if (size <= 0) return size == 0;
    for (int64_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
      at += entry->d_reclen;
      const char* name = entry->d_name;
      if (std::strcmp(name, ".") != 0 && std::strcmp(name, "..") != 0 && !visit(name)) return false;
    }
  }
}

[[gnu::noinline]] bool CopyLink(int from, const char* name, int to, const char* new_name) {
  char target[PATH_MAX];
  const int64_t size = ::syscall(SYS_readlinkat, from, name, target, sizeof target - 1);
  if (size < 0) return false;
  target[size] = '\0';
  return ::syscall(SYS_symlinkat, target, to, new_name) == 0;
}

// Fails for what a copy would not stand for: a hard link, a file that is being written, a socket,
// or anything on another file system, where a rename fails outside the job too.
bool CopyTree(int from, const char* name, int to, const char* new_name, int depth) {
  constexpr int kDeepest = 32;
  struct stat info = {};
  struct stat made = {};
  if (!Stat(from, name, info) || depth > kDeepest) return false;
  const auto is_on_same_disk = [&] {
    return Stat(to, new_name, made) && made.st_dev == info.st_dev;
  };
  if (S_ISLNK(info.st_mode)) return CopyLink(from, name, to, new_name) && is_on_same_disk();
  if (S_ISREG(info.st_mode)) {
    const Descriptor source(from, name, O_RDONLY);
    if (info.st_nlink != 1 || HasWriter(source.get())) return false;
    const Descriptor copy(to, new_name, O_WRONLY | O_CREAT | O_EXCL);
    return copy.get() >= 0 && is_on_same_disk() && Copy(source.get(), info, copy.get());
  }
  // One that is closed to writing could not be emptied afterwards.
  if (!S_ISDIR(info.st_mode) || (info.st_mode & S_IWUSR) == 0 ||
      ::syscall(SYS_mkdirat, to, new_name, 0700) != 0 || !is_on_same_disk()) {
    return false;
  }
  const Descriptor source(from, name, O_RDONLY | O_DIRECTORY);
  const Descriptor copy(to, new_name, O_RDONLY | O_DIRECTORY);
  return ForEach(source.get(),
                 [&](const char* each) {
                   return CopyTree(source.get(), each, copy.get(), each, depth + 1);
                 }) &&
         CopyModeAndTimes(info, copy.get());
}

// The script may have flushed its files, to have all of them or none after a crash. One call for a
// whole folder is much quicker than one for each file.
bool Flush(const char* path) {
  struct stat info = {};
  if (!Stat(AT_FDCWD, path, info) || S_ISLNK(info.st_mode)) return true;
  const Descriptor copy(AT_FDCWD, path, O_RDONLY);
  return ::syscall(S_ISDIR(info.st_mode) ? SYS_syncfs : SYS_fsync, copy.get()) == 0;
}

// Removes only what `model` has too, so that a file which has appeared since the copy is not lost.
void RemoveTree(int folder, const char* name, int models_folder, const char* model) {
  struct stat info = {};
  if (!Stat(models_folder, model, info)) return;
  if (S_ISDIR(info.st_mode)) {
    const Descriptor inside(folder, name, O_RDONLY | O_DIRECTORY);
    const Descriptor models(models_folder, model, O_RDONLY | O_DIRECTORY);
    ForEach(inside.get(), [&](const char* each) {
      RemoveTree(inside.get(), each, models.get(), each);
      return true;
    });
  }
  ::syscall(SYS_unlinkat, folder, name, S_ISDIR(info.st_mode) ? AT_REMOVEDIR : 0);
}

// Only where nobody could tell it from a rename. The new name still appears whole or not at all.
// Returns 0, or the error for the caller.
int MoveByCopy(const char* from, const char* to) {
  char temporary[PATH_MAX];
  int length = static_cast<int>(std::strlen(to));
  while (length > 1 && to[length - 1] == '/') --length;
  // A rename to the same name does nothing, but fails on a read-only mount.
  if (struct stat info = {}; RenameInKernel(from, from) != 0 ||
                             std::snprintf(temporary, sizeof temporary, "%.*s.%ld.tmp", length, to,
                                           ::syscall(SYS_gettid)) >= PATH_MAX ||
                             Stat(AT_FDCWD, temporary, info)) {
    return EXDEV;
  }
  const bool is_copied = CopyTree(AT_FDCWD, from, AT_FDCWD, temporary, 0) && Flush(temporary);
  const int error = !is_copied ? EXDEV : RenameInKernel(temporary, to) != 0 ? errno : 0;
  if (error == 0) {
    RemoveTree(AT_FDCWD, from, AT_FDCWD, to);
  } else {
    RemoveTree(AT_FDCWD, temporary, AT_FDCWD, temporary);
  }
  return error;
}

}  // namespace
}  // namespace muster::preload

// NOLINTNEXTLINE(readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int rename(const char* from, const char* to) noexcept {
  // The job may preload a library of its own for a file system.
  void* next = dlsym != nullptr ? dlsym(RTLD_NEXT, "rename") : nullptr;
  const int result = next != nullptr
                         ? reinterpret_cast<int (*)(const char*, const char*)>(next)(from, to)
                         : muster::preload::RenameInKernel(from, to);
  if (result == 0 || errno != EXDEV) return result;
  errno = muster::preload::MoveByCopy(from, to);
  return errno == 0 ? 0 : -1;
}
