#include "coordinator/store/state_folder.h"

#include <sys/file.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr std::string_view kMarkPrefix = "term-";
constexpr int64_t kNoFolder = -1;

struct Binding {
  std::string cluster_id;
  int64_t mark = 0;  // 0 until a folder has been marked, and kNoFolder if none is needed.
};

absl::StatusOr<Binding> BindingOf(sql::Database& election) {
  Binding binding;
  RETURN_IF_ERROR(
      election.Run("SELECT cluster_id, folder_mark FROM lease", {}, [&](const sql::Row& row) {
        binding = {absl::StrCat(row.Bytes(0), "\n"), row.Integer(1)};
        return true;
      }));
  return binding;
}

// 0 for another file.
int64_t TermOf(const fs::path& mark) {
  const std::string name = mark.filename();
  std::string_view digits = name;
  int64_t term = 0;
  return absl::ConsumePrefix(&digits, kMarkPrefix) && absl::SimpleAtoi(digits, &term) ? term : 0;
}

absl::Status Refusal(const fs::path& root, std::string_view problem) {
  return absl::FailedPreconditionError(
      absl::StrCat("the state folder ", Printable(root.native()), " ", problem));
}

}  // namespace

absl::StatusOr<Fd> StateFolder::LockShared() const {
  RETURN_IF_ERROR(MakeFolders(root, 0700));
  ASSIGN_OR_RETURN(Fd lock, OpenFile(root / "lock", O_RDWR | O_CREAT));
  if (::flock(lock.get(), LOCK_SH | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FileError("lock", root / "lock");
  return Refusal(root,
                 "is in use by a restore, or by a coordinator without --store; stop that one");
}

absl::Status StateFolder::CheckKind(bool is_postgres) const {
  std::error_code ignored;
  if (fs::exists(restore_flag(), ignored)) {
    return Refusal(root,
                   "is from a restore that was cut short; run `muster restore FILE --state-dir DIR "
                   "--overwrite` again");
  }
  if (is_postgres && fs::exists(sqlite_file(), ignored)) {
    return Refusal(root,
                   "holds a cluster in SQLite; leave out --store, or move the cluster with `muster "
                   "backup` and `muster restore --store`");
  }
  if (!is_postgres && fs::exists(postgres() / "cluster", ignored)) {
    return Refusal(root, "belongs to a cluster in PostgreSQL; give its --store");
  }
  return absl::OkStatus();
}

absl::Status StateFolder::CheckBelongsTo(sql::Database& election) const {
  ASSIGN_OR_RETURN(const Binding binding, BindingOf(election));
  const absl::StatusOr<std::string> id = ReadFile(postgres() / "cluster", kKiB);
  if (!id.ok() && !absl::IsNotFound(id.status())) return id.status();
  if (id.ok() && *id != binding.cluster_id) {
    return Refusal(root, absl::StrCat("belongs to another store than ", election.name(),
                                      "; give the --store and --state-dir of one cluster",
                                      binding.mark == kNoFolder ? ", or an empty folder" : ""));
  }
  // Twice, since a new leader may replace the mark in the middle of a listing.
  for (int listing = 0; listing < 2; ++listing) {
    const auto is_current = [&](const fs::path& path) { return TermOf(path) >= binding.mark; };
    if (binding.mark <= 0 || std::ranges::any_of(ListFolder(postgres()), is_current)) {
      return absl::OkStatus();
    }
  }
  return Refusal(root, absl::StrCat(id.ok() ? "is an old copy of the one" : "is not the one",
                                    " that the cluster in ", election.name(),
                                    " uses; mount that one here, or restore a backup"));
}

absl::Status StateFolder::Bind(sql::Database& election) const {
  ASSIGN_OR_RETURN(const Binding binding, BindingOf(election));
  if (ReadFile(postgres() / "cluster", kKiB).value_or("") != binding.cluster_id) {
    RETURN_IF_ERROR(MakeFolders(postgres(), 0700));
    RETURN_IF_ERROR(WritePrivateFile(postgres() / "cluster", binding.cluster_id));
    RETURN_IF_ERROR(SyncPath(root));
  }
  return absl::OkStatus();
}

absl::Status StateFolder::Mark(sql::Database& election, int64_t term) const {
  RETURN_IF_ERROR(Bind(election));
  // On a full disk, the last mark stands.
  if (!OpenFile(postgres() / absl::StrCat(kMarkPrefix, term), O_WRONLY | O_CREAT).ok() ||
      !SyncPath(postgres()).ok()) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(election.Run("UPDATE lease SET folder_mark = term WHERE term = ?", {term}));
  for (const fs::path& path : ListFolder(postgres())) {
    if (TermOf(path) > 0 && TermOf(path) < term) RemoveAll(path);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ClusterIdOf(sql::Database& election) {
  ASSIGN_OR_RETURN(const Binding binding, BindingOf(election));
  return std::string(absl::StripSuffix(binding.cluster_id, "\n"));
}

absl::StatusOr<bool> NeedsNoFolder(sql::Database& election) {
  ASSIGN_OR_RETURN(const Binding binding, BindingOf(election));
  return binding.mark == kNoFolder;
}

absl::Status MarkNeedsNoFolder(sql::Database& election, int64_t term) {
  ASSIGN_OR_RETURN(
      const int64_t marked,
      election.Integer("UPDATE lease SET folder_mark = ? WHERE term = ? RETURNING term",
                       {kNoFolder, term}));
  return marked != 0 ? absl::OkStatus() : sql::Deposed();
}

}  // namespace muster
