#include "coordinator/blobs/disk_space.h"

#include "absl/strings/str_cat.h"
#include "common/os/files.h"
#include "common/rpc/errors.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr int kNoRoomErrors[] = {ENOSPC, EDQUOT, EFBIG};
constexpr int64_t kNewWorkMargin = 128 * kMiB;

}  // namespace

Room RoomIn(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error) return {};
  const auto capacity = static_cast<int64_t>(std::min<uintmax_t>(space.capacity, INT64_MAX));
  const auto free = static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
  const int64_t wanted = std::min(std::max(capacity / 4, 8 * kNewWorkMargin), capacity / 2);
  return {free, std::min(kNewWorkMargin, capacity / 8), std::max<int64_t>(wanted - free, 0)};
}

absl::Status CheckRoom(const fs::path& folder, Writer writer) {
  const Room room = RoomIn(folder);
  const int64_t margin = writer == Writer::kRunningJob ? room.margin / 4 : room.margin;
  if (room.free >= margin) return absl::OkStatus();
  return DiskFull(absl::StrCat(Printable(folder.native()), " has ", FormatBytes(room.free),
                               " free, and needs ", FormatBytes(margin)));
}

bool IsRoomShort(const fs::path& folder) { return RoomIn(folder).shortfall > 0; }

absl::Status DiskFull(std::string_view cause) {
  return ApiError(v1::ERROR_REASON_DISK_FULL,
                  absl::StrCat("the coordinator's disk is full (", cause,
                               "); free some space there, and it goes on by itself"));
}

bool IsDiskFull(const absl::Status& status) {
  return ErrorInfoOf(status).reason() == v1::ERROR_REASON_DISK_FULL;
}

bool MeansNoRoom(int error) { return std::ranges::count(kNoRoomErrors, error) > 0; }

absl::Status WithDiskFull(absl::Status status) {
  if (status.ok()) return status;
  const bool has_no_room = std::ranges::any_of(kNoRoomErrors, [&](int error) {
    return status.message().ends_with(std::generic_category().message(error));
  });
  return has_no_room ? DiskFull(status.message()) : status;
}

}  // namespace muster
