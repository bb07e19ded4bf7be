#include "common/os/impersonation.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace muster {
namespace {

// Spares all other processes two system calls for each file.
std::atomic<bool> has_impersonated = false;

UnixIds EffectiveIds() {
  UnixIds ids = {::geteuid(), ::getegid(),
                 std::vector<gid_t>(std::max(::getgroups(0, nullptr), 0))};
  ids.groups.resize(
      std::max(::getgroups(static_cast<int>(ids.groups.size()), ids.groups.data()), 0));
  return ids;
}

// First called before any thread impersonates.
const UnixIds& OwnIds() {
  static const UnixIds& own = *new UnixIds(EffectiveIds());
  return own;
}

// By number, since the C library's functions change every thread.
bool TakeIds(const UnixIds& ids) {
  const uid_t own = OwnIds().uid;
  has_impersonated = true;
  return ::syscall(SYS_setresuid, -1, own, -1) == 0 &&
         ::syscall(SYS_setgroups, ids.groups.size(), ids.groups.data()) == 0 &&
         ::syscall(SYS_setresgid, -1, ids.gid, -1) == 0 &&
         ::syscall(SYS_setresuid, -1, ids.uid, -1) == 0 && ::geteuid() == ids.uid;
}

void TakeIdsOrAbort(const UnixIds& ids) {
  const int error = errno;
  if (!TakeIds(ids)) {
    ::dprintf(STDERR_FILENO, "error: cannot take the uid %u: %m\n", ids.uid);
    std::abort();
  }
  errno = error;
}

}  // namespace

bool IsImpersonating() { return has_impersonated && ::geteuid() != ::getuid(); }

bool CanImpersonate(const UnixIds& ids) {
  const UnixIds before = EffectiveIds();
  const bool can = TakeIds(ids);
  if (EffectiveIds() != before) TakeIdsOrAbort(before);
  return can;
}

Impersonation::Impersonation(const std::optional<UnixIds>& ids) {
  if (!ids) return;
  before_ = EffectiveIds();
  TakeIdsOrAbort(*ids);
}

Impersonation::~Impersonation() {
  if (before_) TakeIdsOrAbort(*before_);
}

RevertToSelf::RevertToSelf()
    : Impersonation(IsImpersonating() ? std::optional(OwnIds()) : std::nullopt) {}

bool MayAccess(const std::filesystem::path& path, int mode) {
  if (!IsImpersonating()) return ::access(path.c_str(), mode) == 0;
  // The same on every architecture, and missing from old headers.
  constexpr int kFaccessat2 = 439;
  if (::syscall(kFaccessat2, AT_FDCWD, path.c_str(), mode, AT_EACCESS) == 0) return true;
  // Linux before 5.8, or a sandbox, has only the file's mode to go by.
  return (errno == ENOSYS || errno == EPERM) && ::euidaccess(path.c_str(), mode) == 0;
}

}  // namespace muster
