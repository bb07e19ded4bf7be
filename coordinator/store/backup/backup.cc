// The store is read first, as of one moment. Blobs are on the disk before a record names them, and
// logs only grow, so the files that are read afterwards hold all that those records need.
#include "coordinator/store/backup/backup.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/snapshot.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/blobs/held_trees.h"
#include "coordinator/core/records.h"
#include "coordinator/store/job_rows.h"
#include "coordinator/store/list_all.h"
#include "coordinator/store/schema.h"

namespace muster {
namespace {

// By job id: the logs that its record accounts for, as "ATTEMPT.NODE".
using KnownLogs = absl::flat_hash_map<std::string, std::set<std::string>>;

// What the jobs' records refer to.
struct KnownFiles {
  KnownLogs logs;
  std::map<HeldTree, std::vector<std::string>> trees;  // With the ids of the jobs that hold each.
};

// Not the logs of ranks that start later. A restored cluster may start them anew, under the same
// names.
void NoteFiles(const JobRecord& job, KnownFiles& known) {
  if (job.collected()) return;
  for (const HeldTree& tree : TreesOf(job)) known.trees[tree].push_back(job.id());
  for (int number = 1; number <= job.attempts_size(); ++number) {
    const AttemptRecord& attempt = job.attempts(number - 1);
    for (int node = 0; node < attempt.parts_size(); ++node) {
      if (attempt.outcome() != records::OUTCOME_UNSPECIFIED ||
          Reached(attempt.parts(node), v1::ATTEMPT_PHASE_RUNNING)) {
        known.logs[job.id()].insert(absl::StrCat(number, ".", node));
      }
    }
  }
}

absl::Status AddTable(sql::Database& database, const std::string& table, BackupWriter& writer,
                      KnownFiles& known) {
  absl::Status written;
  bool is_first = true;
  RETURN_IF_ERROR(database.Scan(table, [&](const sql::Row& row) {
    std::vector<std::string> names = {table};
    std::vector<std::string> values;
    for (int i = 0; i < row.size(); ++i) {
      if (is_first) names.emplace_back(row.Name(i));
      values.push_back(EncodeValue(row.At(i)));
      if (table != "jobs" || row.Name(i) != "record") continue;
      const absl::StatusOr<JobRecord> job = ReadJobRows(database, row.Bytes(i));
      if (job.ok()) NoteFiles(*job, known);
      if (!absl::IsDataLoss(job.status())) written.Update(job.status());
    }
    if (std::exchange(is_first, false)) written.Update(writer.Add(EntryKind::kTable, names));
    written.Update(writer.Add(EntryKind::kRow, values));
    return written.ok();
  }));
  return written;
}

// On a connection of its own, so that the engine goes on.
absl::StatusOr<KnownFiles> AddStore(const std::string& location, BackupWriter& writer) {
  ASSIGN_OR_RETURN(const std::unique_ptr<sql::Database> database, sql::Open(location));
  RETURN_IF_ERROR(database->BeginSnapshot());
  ASSIGN_OR_RETURN(const int64_t epoch, database->Integer("SELECT value FROM epoch"));
  ASSIGN_OR_RETURN(const absl::Time now, database->Now());
  RETURN_IF_ERROR(writer.Add(EntryKind::kHeader, {absl::StrCat(kSchemaVersion), absl::StrCat(epoch),
                                                  absl::StrCat(absl::ToUnixSeconds(now))}));
  KnownFiles known;
  for (const std::string& table : DataTables()) {
    RETURN_IF_ERROR(AddTable(*database, table, writer, known));
  }
  return known;
}

// As far as it reaches now.
absl::Status AddFile(const std::string& name, const fs::path& path, BackupWriter& writer) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
  RETURN_IF_ERROR(writer.Add(EntryKind::kFile, {name}));
  const int64_t size = ::lseek(file.get(), 0, SEEK_END);
  std::vector<std::string> data(1);
  for (int64_t offset = 0; offset < size; offset += kMiB) {
    ASSIGN_OR_RETURN(data[0], ReadAt(file, offset, std::min(kMiB, size - offset), path));
    RETURN_IF_ERROR(writer.Add(EntryKind::kData, data));
  }
  return absl::OkStatus();
}

// False if it is damaged or gone. A restore passes over what has been written of it.
absl::StatusOr<bool> AddBlob(const std::string& digest, const BlobStore& blobs,
                             BackupWriter& writer) {
  RETURN_IF_ERROR(writer.Add(EntryKind::kFile, {"blobs/" + digest}));
  absl::Status written;
  std::vector<std::string> data(1);
  const auto take = [&](const std::string& /*digest*/, std::string piece, bool /*is_last*/) {
    data[0] = std::move(piece);
    if (!data[0].empty()) written = writer.Add(EntryKind::kData, data);
    return written;
  };
  const BlobRange whole = {digest};
  absl::Status read = blobs.place().Read({&whole, 1}, take);
  RETURN_IF_ERROR(written);
  if (!read.ok() && !absl::IsDataLoss(read) && !absl::IsNotFound(read)) return read;
  return read.ok();
}

// Returns those that are intact.
absl::StatusOr<absl::flat_hash_set<BlobKey>> AddBlobs(const BlobStore& blobs,
                                                      BackupWriter& writer) {
  absl::flat_hash_set<BlobKey> intact;
  RETURN_IF_ERROR(blobs.place().List([&](const std::string& digest) -> absl::Status {
    ASSIGN_OR_RETURN(const bool is_intact, AddBlob(digest, blobs, writer));
    if (is_intact) intact.insert(KeyOf(digest));
    return absl::OkStatus();
  }));
  return intact;
}

absl::StatusOr<std::vector<std::string>> FindLosses(const KnownFiles& known, const BlobStore& blobs,
                                                    const absl::flat_hash_set<BlobKey>& intact) {
  std::set<std::string> losses;
  for (const auto& [tree, job_ids] : known.trees) {
    const absl::StatusOr<Tree> files = LoadHeldFiles(tree, blobs);
    if (!files.ok() && !IsLostTree(files.status())) return files.status();
    std::vector<std::string> lost;
    if (!files.ok() || !intact.contains(KeyOf(tree.digest))) {
      lost.push_back("the file list " + tree.digest);
    } else {
      for (const auto& [path, entry] : *files) {
        if (intact.contains(KeyOf(entry.digest()))) continue;
        lost.push_back(Quoted(absl::StripPrefix(path, job_folder::InWorkdir(""))));
      }
    }
    for (const std::string& id : job_ids) {
      for (const std::string& what : lost) losses.insert(absl::StrCat("job ", id, ": ", what));
    }
  }
  return std::vector(losses.begin(), losses.end());
}

absl::Status AddLogs(const LogStore& store, const KnownLogs& logs, BackupWriter& writer) {
  for (const auto& [job_id, stems] : logs) {
    RETURN_IF_ERROR(store.Fetch(job_id));
    ASSIGN_OR_RETURN(const std::vector<fs::path> paths, ListAll(store.folder() / job_id));
    for (const fs::path& path : paths) {
      const std::string name = path.filename();
      if (!stems.contains(path.stem())) continue;
      RETURN_IF_ERROR(AddFile(absl::StrCat("logs/", job_id, "/", name), path, writer));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> WriteBackup(const BackupSource& source,
                                                     const ByteSink& sink) {
  BackupWriter writer(sink);
  ASSIGN_OR_RETURN(const KnownFiles known, AddStore(source.store_location, writer));
  RETURN_IF_ERROR(AddFile(kAuthorityEntry, source.folder.authority(), writer));
  if (!source.secret_key.empty()) {
    RETURN_IF_ERROR(AddFile(kSecretKeyEntry, source.secret_key, writer));
  }
  ASSIGN_OR_RETURN(const absl::flat_hash_set<BlobKey> intact, AddBlobs(source.blobs, writer));
  RETURN_IF_ERROR(AddLogs(source.logs, known.logs, writer));
  RETURN_IF_ERROR(writer.Finish());
  return FindLosses(known, source.blobs, intact);
}

}  // namespace muster
