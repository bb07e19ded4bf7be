// Finds what an attempt has left that the next one must not go on from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/storage/snapshot/changes.h"

namespace muster {

// Files get their times from a coarser clock.
inline constexpr absl::Duration kFileClockLag = absl::Milliseconds(10);

// How an attempt's ranks ended on this node. Times are by the clock of the files' times.
struct Ending {
  bool is_clean = false;                         // Each exited with 0, unasked.
  bool was_cut_off = false;                      // A signal ended one.
  OpenFiles open;                                // At the last look before.
  std::optional<absl::Time> out_of_grace_since;  // When SIGTERM came, if SIGKILL had to follow.
  std::optional<absl::Time> spoilt_since;        // When an overflow began.
  std::string rescued;  // The location of a survivor's checkpoint, which is known to be whole.
};

// The changed paths that were written from that time on, but for logs and what was `announced`.
Paths WrittenSince(absl::Time time, const LocalFiles& scan, const Tree& stored,
                   std::string_view announced);

// Moves such files under unfinished/, and leaves what is stored in their places. Returns a warning
// about them, or an empty text.
std::string SetUnfinishedAside(const Ending& ending, std::string_view announced, const Tree& stored,
                               LocalFiles& scan);

// Puts in the links that the hook has made, in `last_good`, to what was saved before an overflow.
void TakeLastGood(const fs::path& last_good, absl::Time spoilt_since, LocalFiles& scan);

}  // namespace muster
