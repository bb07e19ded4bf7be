#include "coordinator/store/disk_space.h"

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

absl::Status CheckRoom(const fs::path& folder, Writer writer) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error) return absl::OkStatus();  // The write itself will say what is wrong.
  auto margin = static_cast<int64_t>(std::min<uintmax_t>(kNewWorkMargin, space.capacity / 8));
  if (writer == Writer::kRunningJob) margin /= 4;
  if (std::cmp_greater_equal(space.available, margin)) return absl::OkStatus();
  return DiskFull(absl::StrCat(Printable(folder.native()), " has ",
                               FormatBytes(static_cast<int64_t>(space.available)),
                               " free, and needs ", FormatBytes(margin)));
}

bool IsRoomShort(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  const uintmax_t wanted = std::max<uintmax_t>(space.capacity / 4, 8 * kNewWorkMargin);
  return !error && space.available < std::min(wanted, space.capacity / 2);
}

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
