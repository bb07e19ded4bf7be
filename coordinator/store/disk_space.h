// What the coordinator says, and when, as its disk fills.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace muster {

// New work is refused first, so that the room which is left goes to the jobs that are running.
enum class Writer { kNewWork, kRunningJob };

// DISK_FULL if the folder's file system has too little room for this writer.
absl::Status CheckRoom(const std::filesystem::path& folder, Writer writer);
// Whether it is so near to that, that nothing should be kept for convenience.
bool IsRoomShort(const std::filesystem::path& folder);

absl::Status DiskFull(std::string_view cause);
bool IsDiskFull(const absl::Status& status);
// For a value of errno: no space, no quota, or the limit on a file's size.
bool MeansNoRoom(int error);
// DISK_FULL in place of a FileError with such a cause; any other status as it is.
absl::Status WithDiskFull(absl::Status status);

}  // namespace muster
