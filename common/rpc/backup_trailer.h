#pragma once

namespace muster {

// A trailer of ReadBackup, unless the backup has every file that a job holds. It has a line for
// each of the first few that are damaged or lost.
inline constexpr char kBackupLossesTrailer[] = "muster-losses-bin";

}  // namespace muster
