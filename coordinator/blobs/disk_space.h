// What the coordinator says, and when, as its disk fills.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace muster {

// New work is refused first, so that the room which is left goes to the jobs that are running.
enum class Writer { kNewWork, kRunningJob };

inline constexpr int64_t kDiskBlockBytes = 4096;

// What a file of this size takes.
inline int64_t RoomFor(int64_t bytes) {
  return (bytes + kDiskBlockBytes - 1) / kDiskBlockBytes * kDiskBlockBytes;
}

struct Room {
  int64_t free = INT64_MAX;
  int64_t margin = 0;     // With less free, new work is refused.
  int64_t shortfall = 0;  // What must be freed for room to be no longer short.
};

// Of the folder's file system; plenty if that is unknown, since the write will say what is wrong.
Room RoomIn(const std::filesystem::path& folder);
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
