// Lets one thread of a root process work with the rights of another account, and none of root's.
// The kernel then judges every path that the thread touches, whatever links lie on the way.
//
// Only the effective ids change, so that account can neither signal nor trace the process. A thread
// that is started meanwhile acts for the account for all of its life.
#pragma once

#include <filesystem>
#include <optional>

#include "common/os/unix_ids.h"

#include "common/os/fence.h"

namespace muster {

// Whether the calling thread acts for another account.
bool IsActing();

// Whether the kernel lets this process take these ids. If not, errno says why.
bool CanActAs(const UnixIds& ids);

// For its scope. Without ids it changes nothing. It aborts rather than go on with other rights.
class ActAs {
 public:
  explicit ActAs(const std::optional<UnixIds>& ids);
  ActAs(const ActAs&) = delete;
  ActAs& operator=(const ActAs&) = delete;
  ~ActAs();

 private:
  std::optional<UnixIds> before_;
};

// Back to the process's own rights, and past any fence, for its scope: only for paths that no job
// can change.
class ActAsSelf : ActAs {
 public:
  ActAsSelf();

 private:
  Fenced unfenced_{nullptr};
};

// access(2), but for the account that the thread acts for. If not, errno says why.
bool MayAccess(const std::filesystem::path& path, int mode);

}  // namespace muster
