#include "coordinator/store/backup/restore.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/store/schema.h"

namespace muster {
namespace {

constexpr std::string_view kBlobPrefix = "blobs/";
constexpr std::string_view kLogPrefix = "logs/";

bool IsMadeOf(std::string_view word, std::string_view punctuation) {
  return !word.empty() && absl::ascii_isalnum(word.front()) &&
         std::ranges::all_of(word, [&](char c) {
           return absl::ascii_isalnum(c) || punctuation.find(c) != std::string_view::npos;
         });
}

bool IsSmallFile(std::string_view name) {
  return name == kAuthorityEntry || name == kSecretKeyEntry;
}

// In a backup of release 0.1.0. Its token may have been revoked, so the coordinator makes a new
// one.
bool IsConnectionFile(std::string_view name) { return name == "admin.yaml" || name == "join.yaml"; }

// These become paths, as a table's names become SQL.
bool IsKnownFile(std::string_view name) {
  if (name.starts_with(kBlobPrefix)) return IsDigest(name.substr(kBlobPrefix.size()));
  const std::vector<std::string_view> parts = absl::StrSplit(name, '/');
  return IsSmallFile(name) || IsConnectionFile(name) ||
         (name.starts_with(kLogPrefix) && parts.size() == 3 && IsMadeOf(parts[1], "-") &&
          IsMadeOf(parts[2], "."));
}

bool IsKnownTable(const std::vector<std::string>& names) {
  return names.size() > 1 && std::ranges::count(DataTables(), names.front()) > 0 &&
         std::ranges::all_of(names, [](const std::string& name) { return IsMadeOf(name, "_"); });
}

// Whether the entry may come after `section`, the last one that began a table or a file.
bool Fits(const BackupEntry& entry, const BackupEntry& section) {
  const auto is_value = [](const std::string& field) { return DecodeValue(field).has_value(); };
  switch (entry.kind) {
    case EntryKind::kTable:
      return section.kind != EntryKind::kFile && IsKnownTable(entry.fields);
    case EntryKind::kRow:
      return section.kind == EntryKind::kTable &&
             entry.fields.size() + 1 == section.fields.size() &&
             std::ranges::all_of(entry.fields, is_value);
    case EntryKind::kFile:
      return entry.fields.size() == 1 && IsKnownFile(entry.fields.front());
    case EntryKind::kData:
      return section.kind == EntryKind::kFile && entry.fields.size() == 1;
    default:
      return entry.kind == EntryKind::kEnd;
  }
}

// Goes through the entries after the header, and finds fault with any that is out of place.
class Cursor {
 public:
  static absl::StatusOr<Cursor> Open(const fs::path& backup) {
    ASSIGN_OR_RETURN(BackupReader reader, BackupReader::Open(backup));
    ASSIGN_OR_RETURN(const BackupEntry header, reader.Next());
    if (header.kind != EntryKind::kHeader || header.fields.size() != 3) return DamagedBackup();
    return Cursor(std::move(reader), header);
  }

  absl::Status Advance() {
    ASSIGN_OR_RETURN(entry_, reader_.Next());
    if (!Fits(entry_, section_)) return DamagedBackup();
    if (At(EntryKind::kTable) || At(EntryKind::kFile)) section_ = entry_;
    return absl::OkStatus();
  }

  bool At(EntryKind kind) const { return entry_.kind == kind; }
  const std::vector<std::string>& fields() const { return entry_.fields; }
  // Of the table or the file that it is in.
  const std::string& name() const { return section_.fields.front(); }

  // From a file's entry to the first entry after its data.
  absl::Status ReadFileInto(const ByteSink& sink) {
    for (;;) {
      RETURN_IF_ERROR(Advance());
      if (!At(EntryKind::kData)) return absl::OkStatus();
      RETURN_IF_ERROR(sink(fields().front()));
    }
  }

 private:
  Cursor(BackupReader reader, const BackupEntry& header)
      : reader_(std::move(reader)), entry_(header), section_(header) {}

  BackupReader reader_;
  BackupEntry entry_;
  BackupEntry section_;
};

absl::Status UnpackLog(Cursor& cursor, const fs::path& path) {
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
  return cursor.ReadFileInto([&](std::string_view data) { return WriteAll(file, data, path); });
}

absl::Status UnpackBlob(Cursor& cursor, const std::string& digest, BlobPlace::Writer& writer) {
  RETURN_IF_ERROR(writer.Begin(digest, /*offset=*/0).status());
  absl::Status status =
      cursor.ReadFileInto([&](std::string_view data) { return writer.Append(data); });
  if (status.ok()) return writer.End();
  writer.Discard();
  return status;
}

}  // namespace

absl::StatusOr<Restore> Restore::Check(const fs::path& backup) {
  ASSIGN_OR_RETURN(Cursor cursor, Cursor::Open(backup));
  Restore restore(backup);
  int64_t version = 0;
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(cursor.fields()[0], &version) ||
      !absl::SimpleAtoi(cursor.fields()[1], &restore.epoch_) || restore.epoch_ > INT64_MAX / 2 ||
      !absl::SimpleAtoi(cursor.fields()[2], &seconds)) {
    return DamagedBackup();
  }
  if (version > kSchemaVersion) {
    return InvalidRequest("the backup is from a newer Muster; restore it with that");
  }
  restore.time_ = absl::FromUnixSeconds(seconds);
  while (!cursor.At(EntryKind::kEnd)) {
    RETURN_IF_ERROR(cursor.Advance());
    if (cursor.At(EntryKind::kRow) && cursor.name() == "jobs") ++restore.jobs_;
    if (!cursor.At(EntryKind::kData) || !IsSmallFile(cursor.name())) continue;
    std::string& content = restore.small_files_[cursor.name()] += cursor.fields().front();
    if (std::ssize(content) > kMiB) return DamagedBackup();
  }
  if (!restore.small_files_.contains(kAuthorityEntry)) return DamagedBackup();
  return restore;
}

absl::Status Restore::Unpack(const BlobStore& blobs, const RestoreScratch& scratch) {
  ASSIGN_OR_RETURN(Cursor cursor, Cursor::Open(backup_));
  RETURN_IF_ERROR(MakeFolders(scratch.path() / "logs", 0700));
  const std::unique_ptr<BlobPlace::Writer> writer = blobs.place().NewWriter();
  while (!cursor.At(EntryKind::kEnd)) {
    const std::string name = cursor.At(EntryKind::kFile) ? cursor.name() : "";
    if (name.starts_with(kLogPrefix)) {
      RETURN_IF_ERROR(UnpackLog(cursor, scratch.path() / name));
    } else if (name.starts_with(kBlobPrefix)) {
      // Also one that is there, which may be what has been damaged. One that already was when the
      // backup was made must not keep the rest from being restored.
      absl::Status status = UnpackBlob(cursor, name.substr(kBlobPrefix.size()), *writer);
      if (!status.ok() && !absl::IsDataLoss(status)) return status;
      damaged_blobs_ += status.ok() ? 0 : 1;
    } else {
      RETURN_IF_ERROR(cursor.Advance());
    }
  }
  RETURN_IF_ERROR(writer->Flush());
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(scratch.path(), O_RDONLY));
  return ::syncfs(folder.get()) == 0 ? absl::OkStatus() : FileError("flush", scratch.path());
}

absl::Status Restore::ReplaceRows(sql::Database& database) const {
  ASSIGN_OR_RETURN(Cursor cursor, Cursor::Open(backup_));
  for (const std::string& table : DataTables()) database.Change("DELETE FROM " + table);
  std::string insert;
  std::vector<std::string> columns;
  std::set<std::string> blob_columns;
  while (!cursor.At(EntryKind::kFile) && !cursor.At(EntryKind::kEnd)) {
    RETURN_IF_ERROR(cursor.Advance());
    if (cursor.At(EntryKind::kTable)) {
      columns.assign(cursor.fields().begin() + 1, cursor.fields().end());
      ASSIGN_OR_RETURN(blob_columns, database.BlobColumns(cursor.name()));
      insert = absl::StrCat(
          "INSERT INTO ", cursor.name(), " (", absl::StrJoin(columns, ", "), ") VALUES (",
          absl::StrJoin(std::vector<std::string>(columns.size(), "?"), ", "), ")");
    } else if (cursor.At(EntryKind::kRow)) {
      sql::Values values;
      for (size_t i = 0; i < columns.size(); ++i) {
        sql::Value& value = values.emplace_back(*DecodeValue(cursor.fields()[i]));
        const auto* bytes = std::get_if<std::string_view>(&value);
        if (bytes != nullptr && blob_columns.contains(columns[i])) value = sql::Blob{*bytes};
      }
      database.Change(insert, values);
    }
  }
  return absl::OkStatus();
}

absl::Status Restore::CarryOver(Store& store, const AccessHistory& before,
                                const std::string& user) {
  ASSIGN_OR_RETURN(suspended_tokens_, CarryAccessOver(before, store));
  ASSIGN_OR_RETURN(const absl::Time now, store.database().Now());
  store.Audit({now, user, "backup.restore", "", Summary()});
  return absl::OkStatus();
}

absl::Status Restore::Apply(Store& store, const AccessHistory& before, const std::string& user,
                            const StateFolder& folder, const RestoreScratch& scratch) {
  absl::Status status = ReplaceRows(store.database());
  if (status.ok()) status = CarryOver(store, before, user);
  if (!status.ok()) {
    store.database().Rollback();
    return status;
  }
  RETURN_IF_ERROR(store.CommitWithNewEpoch(epoch_));
  // Agents send again what the logs of running attempts now lack.
  const fs::path restored = scratch.path() / "logs";
  if (::renameat2(AT_FDCWD, restored.c_str(), AT_FDCWD, folder.logs().c_str(), RENAME_EXCHANGE) !=
      0) {
    ::rename(folder.logs().c_str(), (scratch.path() / "replaced").c_str());  // NFS cannot exchange.
    if (::rename(restored.c_str(), folder.logs().c_str()) != 0) {
      return FileError("replace", folder.logs());
    }
  }
  return SyncPath(folder.root);
}

std::string Restore::Summary() const {
  std::string summary =
      absl::StrCat("restored ", Count(jobs_, "job"), ", as of ",
                   absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time_, absl::UTCTimeZone()));
  if (damaged_blobs_ > 0) {
    absl::StrAppend(&summary, ", without ", Count(damaged_blobs_, "blob"),
                    " that had been damaged before");
  }
  if (suspended_tokens_ == 0)
    return summary + "; users, tokens and the audit log stay as they were";
  return absl::StrCat(summary, "; ", Count(suspended_tokens_, "token"),
                      " may have been revoked since, and so are suspended: with the admin.yaml in "
                      "the state folder, "
                      "check `muster user list`, and then run `muster user confirm --all`");
}

}  // namespace muster
