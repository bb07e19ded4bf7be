#include "coordinator/blobs/retention/disk_shares.h"

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

// A user's new work is refused first, so that the same user's running jobs can still finish.
constexpr int64_t kNewWorkTimesFree = 2;
constexpr int64_t kRunningJobTimesFree = 4;

dev_t DeviceOf(const fs::path& folder) {
  struct stat info = {};
  return ::stat(folder.c_str(), &info) == 0 ? info.st_dev : 0;
}

// The collector hears of a job, and of its end, only in its next round.
void BringUpToDate(DiskUsage::LargeJob& job, EngineState& state) {
  if (job.has_ended) return;
  const absl::StatusOr<JobRecord> record = state.FindJob(job.id);
  if (!record.ok()) return;
  job.name = record->spec().name();
  job.has_ended = IsFinal(*record);
}

std::string HowToFreeRoom(const std::vector<DiskUsage::LargeJob>& largest) {
  if (largest.empty()) return "send less, or use `mounts`";
  std::vector<std::string> described;
  std::vector<std::string_view> ended;
  for (const DiskUsage::LargeJob& job : largest) {
    described.push_back(absl::StrCat(job.id, " (", Printable(job.name),
                                     job.name.empty() ? "" : ", ", FormatBytes(job.bytes),
                                     job.has_ended ? ")" : ", not ended)"));
    if (job.has_ended) ended.push_back(job.id);
  }
  const std::string& first = largest.front().id;
  return absl::StrCat("the largest of the user's jobs: ", absl::StrJoin(described, ", "),
                      "; fetch what you need, and free the room with `",
                      ended.empty()
                          ? absl::StrCat("muster stop --no-save ", first, " && muster rm ", first)
                          : "muster rm " + absl::StrJoin(ended, " "),
                      "`");
}

}  // namespace

DiskShares::DiskShares(Engine& engine, const Credentials& credentials, DiskUsage& usage,
                       fs::path blob_folder, fs::path log_folder)
    : engine_(engine),
      credentials_(credentials),
      usage_(usage),
      blob_folder_(std::move(blob_folder)),
      log_folder_(std::move(log_folder)),
      is_one_disk_(DeviceOf(blob_folder_) == DeviceOf(log_folder_)) {}

std::optional<DiskShares::Excess> DiskShares::FindExcess(const std::string& user,
                                                         const fs::path& folder,
                                                         Writer writer) const {
  const Room room = RoomIn(folder);
  if (room.shortfall == 0) return std::nullopt;
  const DiskUsage::Bytes bytes = usage_.Of(user);
  const int64_t kept = (is_one_disk_ || folder == blob_folder_ ? bytes.files : 0) +
                       (is_one_disk_ || folder == log_folder_ ? bytes.logs : 0);
  const int64_t times = writer == Writer::kNewWork ? kNewWorkTimesFree : kRunningJobTimesFree;
  // Whoever keeps less than the margin has not filled the disk.
  if (kept <= room.margin || kept / times <= room.free - room.margin) return std::nullopt;
  const auto is_another_user = [&](const Credential& other) {
    return (other.role == Role::kAdmin || other.role == Role::kUser) && other.name != user;
  };
  if (credentials_.Select(is_another_user).empty()) return std::nullopt;
  return Excess{kept, room.free};
}

absl::Status DiskShares::Check(const std::string& user, const fs::path& folder, Writer writer) {
  const std::optional<Excess> excess = FindExcess(user, folder, writer);
  if (!excess) return CheckRoom(folder, writer);
  const bool is_new_work = writer == Writer::kNewWork;
  if (is_new_work) usage_.NoteRefusal(user);
  std::vector<DiskUsage::LargeJob> largest = usage_.LargestJobs(user);
  engine_.Read([&](EngineState& state) {
    for (DiskUsage::LargeJob& job : largest) BringUpToDate(job, state);
    return true;
  });
  return ApiError(
      is_new_work ? v1::ERROR_REASON_LIMIT_REACHED : v1::ERROR_REASON_DISK_FULL,
      absl::StrCat("the coordinator's disk has ", FormatBytes(excess->free), " left, and ", user,
                   " keeps ", FormatBytes(excess->kept),
                   " there, which is more than a fair share; ", HowToFreeRoom(largest)));
}

absl::Status DiskShares::CheckSubmit(const std::string& user) {
  usage_.NoteClient(user);
  if (!is_one_disk_) RETURN_IF_ERROR(Check(user, log_folder_, Writer::kNewWork));
  return CheckUpload(user);
}

absl::Status DiskShares::CheckUpload(const std::string& user) {
  return Check(user, blob_folder_, Writer::kNewWork);
}

absl::Status DiskShares::CheckJobsFiles(const std::string& owner) {
  return Check(owner, blob_folder_, Writer::kRunningJob);
}

absl::Status DiskShares::CheckJobsLog(const std::string& owner) {
  return Check(owner, log_folder_, Writer::kRunningJob);
}

absl::Status DiskShares::NoteIfDiskFull(const std::string& job_id, absl::Status status) const {
  if (job_id.empty() || !IsDiskFull(status)) return status;
  engine_.Post([job_id, why = std::string(status.message())](EngineState& state, absl::Time now) {
    state.cluster.NoteNoRoom(job_id, why, now);
    return absl::OkStatus();
  });
  return status;
}

std::set<std::string> DiskShares::UsersOverShare() const {
  std::set<std::string> names;
  for (const std::string& user : usage_.Users()) {
    if (FindExcess(user, blob_folder_, Writer::kNewWork) ||
        FindExcess(user, log_folder_, Writer::kNewWork)) {
      names.insert(user);
    }
  }
  return names;
}

int64_t DiskShares::Shortfall() const {
  return std::max(RoomIn(blob_folder_).shortfall, RoomIn(log_folder_).shortfall);
}

}  // namespace muster
