#pragma once

#include <functional>
#include <map>
#include <optional>

#include "absl/time/time.h"
#include "agent/storage/snapshot/open_files.h"

namespace muster {

// Decides whether ranks get more than their grace, because they are writing a save. It does no I/O
// and reads no clock. docs/guides/resume.md gives the rules.
class GraceExtension {
 public:
  struct Signs {
    OpenSaves saves;
    bool is_blocked = false;  // As in an fsync, or in closing a file on NFS.
  };
  enum class Verdict { kNothing, kGiveMoreTime, kKill };

  GraceExtension(absl::Duration grace, absl::Duration longest) : grace_(grace), longest_(longest) {}

  // Call it several times a second, with the time since SIGTERM. It seldom calls `look`.
  Verdict Judge(absl::Duration waited, const std::function<Signs()>& look);
  // The most that the ranks may take, by its verdicts so far.
  absl::Duration limit() const { return has_given_ ? longest_ : grace_; }

 private:
  bool IsSaving(absl::Duration waited, absl::Duration passed, Signs signs);

  const absl::Duration grace_;
  const absl::Duration longest_;
  std::optional<absl::Duration> looked_at_;
  OpenSaves saves_;
  absl::Duration written_at_ = -absl::InfiniteDuration();
  absl::Duration pause_left_;
  bool has_given_ = false;
  bool is_over_ = false;
};

}  // namespace muster
