#include "coordinator/blobs/folder/storage_record.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/tree.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr std::string_view kRecordName = "storage";
constexpr std::string_view kRecordHeading = "muster storage 1";

// What the store has outside its own folder. Its file has a heading, the id, and a folder a line.
struct StorageRecord {
  std::string id = RandomHex(16);
  std::vector<std::string> blob_folders;
};

absl::StatusOr<StorageRecord> LoadRecord(const fs::path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMiB);
  if (absl::IsNotFound(text.status())) return StorageRecord();
  RETURN_IF_ERROR(text.status());
  const std::vector<std::string> lines =
      absl::StrSplit(*text, absl::ByAnyChar("\r\n"), absl::SkipEmpty());
  if (lines.size() < 2 || lines[0] != kRecordHeading) {
    return absl::FailedPreconditionError(
        absl::StrCat(Printable(path.native()),
                     " is damaged, or is from a newer Muster; restore it, or run that"));
  }
  return StorageRecord{lines[1], {lines.begin() + 2, lines.end()}};
}

absl::Status SaveRecord(const StorageRecord& record, const fs::path& path) {
  std::string text = absl::StrCat(kRecordHeading, "\n", record.id, "\n");
  for (const std::string& folder : record.blob_folders) absl::StrAppend(&text, folder, "\n");
  return ReadFile(path, kMiB).value_or("") == text ? absl::OkStatus()
                                                   : WritePrivateFile(path, text);
}

std::string OwnerOf(const fs::path& blob_folder) {
  return ReadFile(blob_folder / "owner", kKiB).value_or("");
}

// In a folder that two coordinators used, each would sweep away the other's blobs.
absl::Status TakeBlobFolder(const fs::path& folder, const std::string& id) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  if (OwnerOf(folder) == id) return absl::OkStatus();
  for (const fs::path& entry : ListFolder(folder)) {
    if (entry.filename() == "lost+found" || entry.filename() == "owner.new") continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the blob folder ", Printable(folder.native()),
                     " holds another cluster's blobs or other files; give an empty --blob-dir"));
  }
  RETURN_IF_ERROR(WritePrivateFile(folder / "owner", id));
  return SyncPath(folder.parent_path());
}

absl::StatusOr<v1::DescribeStorageResponse> Share(const std::vector<fs::path>& shared_folders,
                                                  const fs::path& blob_folder,
                                                  const std::string& id) {
  v1::DescribeStorageResponse storage;
  absl::Status marking;
  for (const fs::path& folder : shared_folders) {
    storage.add_shared_folders(folder);
    if (folder == "/" || IsUnder(blob_folder.native(), folder.native())) {
      storage.set_blob_folder(blob_folder);
    }
    if (!storage.marker_file().empty()) continue;
    const fs::path marker = folder / (".muster-" + id);
    marking = OpenFile(marker, O_RDONLY | O_CREAT | O_NOFOLLOW, 0444).status();
    if (marking.ok()) storage.set_marker_file(marker);
  }
  if (marking.ok()) return storage;
  return absl::InvalidArgumentError(
      absl::StrCat("one --shared-dir must be writable, for the file by which machines know that "
                   "they see the same storage (",
                   marking.message(), ")"));
}

}  // namespace

absl::StatusOr<BlobFolders> BlobFolders::Open(const fs::path& own, const fs::path& chosen,
                                              const std::vector<fs::path>& shared) {
  BlobFolders folders = {.own = fs::absolute(own).lexically_normal()};
  const fs::path record_path = folders.own / kRecordName;
  RETURN_IF_ERROR(MakeFolders(folders.own, 0700));
  ASSIGN_OR_RETURN(StorageRecord record, LoadRecord(record_path));
  folders.id = record.id;
  folders.all.push_back({folders.own});
  for (const std::string& earlier : record.blob_folders) folders.all.push_back({earlier});
  RETURN_IF_ERROR(folders.CheckAreThere());
  const fs::path current = chosen.empty() ? folders.own : chosen;
  if (current != folders.own || !shared.empty()) {
    RETURN_IF_ERROR(SaveRecord(record, record_path));  // The id first, which then marks the folder.
  }
  if (current != folders.own && std::ranges::count(record.blob_folders, current.native()) == 0) {
    RETURN_IF_ERROR(TakeBlobFolder(current, record.id));
    record.blob_folders.push_back(current);
    RETURN_IF_ERROR(SaveRecord(record, record_path));
    folders.all.push_back({current});
  }
  std::swap(folders.all.front(), *std::ranges::find(folders.all, current, &BlobFolder::root));
  ASSIGN_OR_RETURN(folders.shared_storage, Share(shared, current, record.id));
  return folders;
}

absl::Status BlobFolders::ForgetOthers() const {
  return all.size() > 1 ? SaveRecord({.id = id}, own / kRecordName) : absl::OkStatus();
}

absl::Status BlobFolders::CheckAreThere() const {
  for (const BlobFolder& folder : all) {
    if (folder.root == own || OwnerOf(folder.root) == id) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the blob folder ", Printable(folder.root.native()),
                     " is gone; mount it, or, if it was moved or given up, remove its line from ",
                     Printable((own / kRecordName).native())));
  }
  return absl::OkStatus();
}

}  // namespace muster
