#include "coordinator/blobs/blob_store.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/transfer.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// A reader that finds a blob longer than its list says gives up early. This much is still checked.
constexpr int64_t kLargestUnwantedRead = 64 * kMiB;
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

absl::StatusOr<v1::DescribeStorageResponse> Share(const StorageOptions& options,
                                                  const fs::path& blob_folder,
                                                  const std::string& id) {
  v1::DescribeStorageResponse storage;
  absl::Status marking;
  for (const fs::path& folder : options.shared_folders) {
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

// A link that another writer left there could lead to any of the coordinator's files.
std::optional<struct stat> ReadableFile(const fs::path& path) {
  struct stat info = {};
  const bool is_readable = ::lstat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
                           ::access(path.c_str(), R_OK) == 0;
  return is_readable ? std::optional(info) : std::nullopt;
}

absl::Status SetAside(const Fd& file, const fs::path& path) {
  const std::string aside = absl::StrCat(path.native(), kDamagedSuffix);
  // An upload may have replaced it meanwhile. A full disk may have no room for the longer name.
  if (IsFileAt(file, path) &&
      (::rename(path.c_str(), aside.c_str()) == 0 || ::unlink(path.c_str()) == 0)) {
    LOG(ERROR) << Printable(path.native()) << " is damaged, and counts as missing until the same "
               << "content is uploaded again; check the disk";
  }
  return ApiError(v1::ERROR_REASON_DIGEST_MISMATCH,
                  absl::StrCat("the coordinator's copy of blob ", path.filename().native(),
                               " is damaged; the next upload of that content replaces it"));
}

}  // namespace

absl::Status NoSuchBlob(std::string_view digest) {
  return ApiError(v1::ERROR_REASON_BLOB_NOT_FOUND,
                  absl::StrCat("the coordinator has no blob ", digest, "; upload it first"));
}

std::vector<std::string> ContentOf(const Tree& tree) {
  std::vector<std::string> digests;
  for (const auto& [path, entry] : tree) {
    if (entry.has_digest()) digests.push_back(entry.digest());
  }
  return digests;
}

absl::StatusOr<BlobStore> BlobStore::Open(const fs::path& folder, const StorageOptions& options) {
  const fs::path own = fs::absolute(folder).lexically_normal();
  const fs::path record_path = own / kRecordName;
  RETURN_IF_ERROR(MakeFolders(own, 0700));
  ASSIGN_OR_RETURN(StorageRecord record, LoadRecord(record_path));
  BlobStore store;
  store.own_folder_ = own;
  store.id_ = record.id;
  store.folders_.push_back({own});
  for (const std::string& earlier : record.blob_folders) store.folders_.push_back({earlier});
  RETURN_IF_ERROR(store.CheckFoldersAreThere());
  const fs::path current = options.blob_folder.empty() ? own : options.blob_folder;
  if (current != own || !options.shared_folders.empty()) {
    RETURN_IF_ERROR(SaveRecord(record, record_path));  // The id first, which then marks the folder.
  }
  if (current != own && std::ranges::count(record.blob_folders, current.native()) == 0) {
    RETURN_IF_ERROR(TakeBlobFolder(current, record.id));
    record.blob_folders.push_back(current);
    RETURN_IF_ERROR(SaveRecord(record, record_path));
    store.folders_.push_back({current});
  }
  std::swap(store.folders_.front(), *std::ranges::find(store.folders_, current, &BlobFolder::root));
  ASSIGN_OR_RETURN(store.shared_storage_, Share(options, current, record.id));
  store.claims_ = std::make_unique<BlobClaims>(own / "claims");
  return store;
}

bool BlobStore::Touch(std::string_view digest) const {
  *last_touch_nanos_ = absl::GetCurrentTimeNanos();
  const absl::StatusOr<fs::path> path = Find(digest);
  return path.ok() && ::utimensat(AT_FDCWD, path->c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0;
}

absl::StatusOr<fs::path> BlobStore::Find(std::string_view digest) const {
  for (const BlobFolder& folder : folders_) {
    if (ReadableFile(folder.PathOf(digest))) return folder.PathOf(digest);
  }
  if (shared_storage_.blob_folder().empty()) return NoSuchBlob(digest);
  // NFS remembers that a name was missing until its folder is opened again.
  fs::path path = folders_.front().PathOf(digest);
  const bool is_there = OpenFile(folders_.front().root, O_RDONLY).ok() &&
                        OpenFile(path.parent_path(), O_RDONLY).ok() && ReadableFile(path);
  if (is_there) return path;
  return NoSuchBlob(digest);
}

absl::Status BlobStore::Read(const std::string& digest, int64_t start,
                             const PieceSink& sink) const {
  ASSIGN_OR_RETURN(const fs::path path, Find(digest));
  const absl::StatusOr<Fd> file = OpenFile(path, O_RDONLY | O_NOFOLLOW);
  if (!file.ok()) return absl::IsNotFound(file.status()) ? NoSuchBlob(digest) : file.status();
  const int64_t size = ::lseek(file->get(), 0, SEEK_END);
  absl::Status sent;
  if (start < 0 || start > size) {
    sent = InvalidRequest(absl::StrCat("the offset ", start, " lies outside blob ", digest,
                                       ", which has ", size, " bytes"));
  }
  Hasher hasher;
  for (int64_t offset = 0;;) {
    const int64_t end = std::min(offset + kBlobChunkBytes, size);
    absl::StatusOr<std::string> piece = ReadAt(*file, offset, end - offset, path);
    if (piece.status().message().ends_with(std::generic_category().message(EIO))) {
      return SetAside(*file, path);
    }
    RETURN_IF_ERROR(piece.status());
    hasher.Update(*piece);
    const bool is_last = end == size;
    // Before the reader can know, and ask whether the blob is missing.
    absl::Status checked =
        is_last && hasher.Finish() != digest ? SetAside(*file, path) : absl::OkStatus();
    if (sent.ok() && (end > start || is_last)) {
      piece->erase(0, std::max<int64_t>(start - offset, 0));
      sent = sink(*std::move(piece), is_last);
      if (!sent.ok() && size - end > kLargestUnwantedRead) return sent;
    }
    if (is_last) return checked.ok() ? sent : checked;
    offset = end;
  }
}

absl::StatusOr<Tree> BlobStore::LoadTree(const std::string& digest) const {
  std::string listing;
  RETURN_IF_ERROR(Read(digest, 0, [&](const std::string& piece, bool /*is_last*/) {
    listing += piece;
    return std::ssize(listing) > kMaxTreeBytes ? InvalidRequest("a file list is too long")
                                               : absl::OkStatus();
  }));
  absl::StatusOr<Tree> tree = ParseTree(listing);
  if (!tree.ok()) return InvalidRequest(tree.status().message());
  return tree;
}

absl::StatusOr<Tree> BlobStore::ClaimTree(const std::string& digest) const {
  ASSIGN_OR_RETURN(Tree tree, LoadTree(digest));
  std::vector<std::string> digests = ContentOf(tree);
  digests.push_back(digest);
  claims_->AddForClient(digests);
  for (const std::string& each : digests) {
    if (!Touch(each)) return NoSuchBlob(each);
  }
  return tree;
}

int64_t BlobStore::PartialBytes(std::string_view digest) const {
  const std::optional<struct stat> info = ReadableFile(folders_.front().PartialOf(digest));
  return info ? info->st_size : 0;
}

absl::Status BlobStore::CheckFoldersAreThere() const {
  for (const BlobFolder& folder : folders_) {
    if (folder.root == own_folder_ || OwnerOf(folder.root) == id_) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the blob folder ", Printable(folder.root.native()),
                     " is gone; mount it, or, if it was moved or given up, remove its line from ",
                     Printable((own_folder_ / kRecordName).native())));
  }
  return absl::OkStatus();
}

absl::Time BlobStore::LastActivity() const {
  absl::Time latest = absl::InfinitePast();
  const auto look_at = [&](const fs::path& path) {
    struct stat info = {};
    if (::lstat(path.c_str(), &info) != 0) return;
    latest = std::max(latest, absl::TimeFromTimespec(info.st_mtim));
  };
  // Blobs may be written there without a call.
  look_at(folders_.front().incoming());
  std::ranges::for_each(ListFolder(folders_.front().incoming()), look_at);
  return std::max(latest, absl::FromUnixNanos(*last_touch_nanos_));
}

absl::Status BlobUpload::Accept(const v1::BlobChunk& chunk) {
  if (!IsDigest(chunk.digest()) || (arriving_ && digest_ != chunk.digest())) {
    return InvalidRequest(
        "each piece needs its blob's digest, and a blob must end before the next");
  }
  if (!arriving_) RETURN_IF_ERROR(Begin(chunk));
  if (absl::Status written = arriving_->Append(chunk.data()); !written.ok()) {
    arriving_->Discard();  // The room is better left to the store.
    return written;
  }
  ::sync_file_range(arriving_->file().get(), 0, 0,
                    SYNC_FILE_RANGE_WRITE);  // Starts the flush early.
  if (!chunk.last()) return absl::OkStatus();
  const bool was_resumed = arriving_->was_resumed();
  absl::Status added = writer_.Add(digest_, *std::move(arriving_));
  arriving_.reset();
  if (!was_resumed || !absl::IsDataLoss(added)) return added;
  return absl::UnavailableError("what an earlier upload had left was damaged; send the blob again");
}

absl::Status BlobUpload::Begin(const v1::BlobChunk& chunk) {
  if (chunk.offset() < 0) return InvalidRequest("an offset is negative");
  digest_ = chunk.digest();
  if (chunk.offset() == 0 || chunk.offset() <= store_.PartialBytes(digest_)) {
    ASSIGN_OR_RETURN(PartialFile content, writer_.Start(digest_, chunk.offset()));
    if (content.size() == chunk.offset()) arriving_.emplace(std::move(content));
  }
  if (arriving_) return absl::OkStatus();
  return absl::UnavailableError(
      "what an earlier upload had left is gone; ask what is missing again");
}

absl::Status BlobUpload::Finish() {
  if (arriving_) return InvalidRequest("the upload ends within a blob");
  return writer_.Flush();
}

}  // namespace muster
