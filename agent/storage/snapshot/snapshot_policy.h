#pragma once

#include <map>
#include <optional>

#include "absl/time/time.h"
#include "agent/storage/snapshot/changes.h"

namespace muster {

// Decides when a running job's folder is worth a snapshot, and which files are not fit for one.
// It does no I/O and reads no clock. docs/guides/resume.md gives the rules.
class SnapshotPolicy {
 public:
  struct Verdict {
    Paths held;
    bool is_due = false;
    bool is_mid_save = false;  // The other nodes' files may not go with these.
  };

  // `now` is by the clock of the files' times.
  Verdict Judge(const LocalFiles& scan, const Tree& stored, const OpenFiles& open, absl::Time now);

  // A snapshot has been tried, whatever came of it.
  void NoteSnapshot(absl::Time now);
  // The file changed while it was being uploaded, so it would only spoil the next try too.
  void NoteRestless(const std::string& path) { restless_.insert(path); }

 private:
  Paths Unsettled(const LocalFiles& scan, const Tree& stored, const OpenFiles& open, absl::Time now,
                  bool& is_mid_save);

  std::map<uint64_t, absl::Time> open_since_;  // By inode.
  Paths restless_;
  std::optional<absl::Time> half_replaced_since_;
  std::optional<absl::Time> changed_since_;
  std::optional<absl::Time> last_snapshot_;
};

}  // namespace muster
