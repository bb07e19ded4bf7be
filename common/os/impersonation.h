// Lets one thread of a root process work with the rights of another account, and none of root's.
// The kernel then judges every path that the thread touches, whatever links lie on the way.
//
// Only the effective ids change, so that account can neither signal nor trace the process. A thread
// that is started meanwhile impersonates the account for all of its life.
#pragma once

#include <filesystem>
#include <optional>

#include "common/os/unix_ids.h"

#include "common/os/path_jail.h"

namespace muster {

// Whether the calling thread impersonates another account.
bool IsImpersonating();

// Whether the kernel lets this process take these ids. If not, errno says why.
bool CanImpersonate(const UnixIds& ids);

// For its scope. Without ids it changes nothing. It aborts rather than go on with other rights.
class Impersonation {
 public:
  explicit Impersonation(const std::optional<UnixIds>& ids);
  Impersonation(const Impersonation&) = delete;
  Impersonation& operator=(const Impersonation&) = delete;
  ~Impersonation();

 private:
  std::optional<UnixIds> before_;
};

// Back to the process's own rights, and out of any jail, for its scope: only for paths that no job
// can change.
class RevertToSelf : Impersonation {
 public:
  RevertToSelf();

 private:
  ScopedJail no_jail_{nullptr};
};

// access(2), but for the account that the thread impersonates. If not, errno says why.
bool MayAccess(const std::filesystem::path& path, int mode);

}  // namespace muster
