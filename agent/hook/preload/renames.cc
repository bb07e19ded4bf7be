// Lets a script rename a file from /tmp into its folder, as it could if it were not confined. The
// kernel refuses that between two mounts, even of one file system.
//
// By system calls, since older C libraries have no symbol for some of these.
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

bool Copy(int source, const struct stat& info, int copy) {
  constexpr size_t kBytesPerCall = size_t{1} << 30;
  for (int64_t sent = 1; sent != 0;) {
    sent = ::syscall(SYS_sendfile, copy, source, nullptr, kBytesPerCall);
    if (sent < 0 && errno != EINTR) return false;
  }
  const timespec times[] = {info.st_atim, info.st_mtim};
  // The script may have flushed the file, to have all of it or none after a crash.
  return ::syscall(SYS_fchmod, copy, info.st_mode & 0777) == 0 &&
         ::syscall(SYS_utimensat, copy, nullptr, times, 0) == 0 && ::syscall(SYS_fsync, copy) == 0;
}

// Only where nobody could tell it from a rename. The new name still appears whole or not at all.
bool MoveByCopy(const char* from, const char* to) {
  struct stat info = {};
  char temporary[PATH_MAX];
  // A rename to the same name does nothing, but fails on a read-only mount.
  if (::syscall(SYS_newfstatat, AT_FDCWD, from, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(info.st_mode) || info.st_nlink != 1 || RenameInKernel(from, from) != 0 ||
      std::snprintf(temporary, sizeof temporary, "%s.%ld.tmp", to, ::syscall(SYS_gettid)) >=
          PATH_MAX) {
    return false;
  }
  const auto open = [](const char* path, int flags) {
    return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600));
  };
  const int source = open(from, O_RDONLY);
  const int copy = HasWriter(source) ? -1 : open(temporary, O_WRONLY | O_CREAT | O_EXCL);
  struct stat made = {};
  const bool has_moved = ::syscall(SYS_fstat, copy, &made) == 0 && made.st_dev == info.st_dev &&
                         Copy(source, info, copy) && RenameInKernel(temporary, to) == 0;
  if (copy >= 0) ::syscall(SYS_unlinkat, AT_FDCWD, has_moved ? from : temporary, 0);
  ::syscall(SYS_close, copy);
  ::syscall(SYS_close, source);
  return has_moved;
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
  if (muster::preload::MoveByCopy(from, to)) return 0;
  errno = EXDEV;
  return -1;
}
