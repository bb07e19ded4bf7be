#include "coordinator/blobs/folder/folder_place.h"

#include <list>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/blobs/folder/folder_writer.h"
#include "coordinator/store/list_all.h"

namespace muster {
namespace {

// Ends the name of a blob that has been set aside.
constexpr std::string_view kDamagedSuffix = ".damaged";
constexpr int kShardCount = 256;

// A link that another writer left there could lead to any of the coordinator's files.
std::optional<struct stat> ReadableFile(const std::string& path) {
  struct stat info = {};
  const bool is_readable = ::lstat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
                           ::access(path.c_str(), R_OK) == 0;
  return is_readable ? std::optional(info) : std::nullopt;
}

bool IsSymlink(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

fs::path ShardOf(const BlobFolder& folder, int shard) {
  return folder.root / absl::StrCat(absl::Hex(shard, absl::kZeroPad2));
}

// Never through a link.
void UnlinkIn(const fs::path& path) {
  if (!IsSymlink(path.parent_path())) ::unlink(path.c_str());
}

void SetFileAside(const Fd& file, const fs::path& path) {
  const std::string aside = absl::StrCat(path.native(), kDamagedSuffix);
  // An upload may have replaced it meanwhile. A full disk may have no room for the longer name.
  if (IsFileAt(file, path) &&
      (::rename(path.c_str(), aside.c_str()) == 0 || ::unlink(path.c_str()) == 0)) {
    LOG(ERROR) << Printable(path.native()) << " is damaged, and counts as missing until the same "
               << "content is uploaded again; check the disk";
  }
}

class FolderPlace final : public BlobPlace {
 public:
  explicit FolderPlace(BlobFolders folders) : folders_(std::move(folders)) {
    for (const BlobFolder& folder : folders_.all) {
      packs_.emplace_back(folder.root / "packs", PackFolder::Durability::kFlushed);
    }
  }

  absl::StatusOr<Found> Find(Digests digests) override {
    RETURN_IF_ERROR(LoadPacks());
    Found found;
    for (const std::string& digest : digests) {
      if (found.emplace_back(FindPacked(digest, /*touches=*/false))) continue;
      if (const std::optional<File> file = Locate(digest)) found.back() = file->info;
    }
    return found;
  }

  absl::StatusOr<Found> Touch(Digests digests) override {
    RETURN_IF_ERROR(LoadPacks());
    Found found;
    for (const std::string& digest : digests) {
      if (found.emplace_back(FindPacked(digest, /*touches=*/true))) continue;
      const std::optional<File> file = Locate(digest);
      const bool is_touched =
          file && ::utimensat(AT_FDCWD, file->path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0;
      if (is_touched) found.back() = file->info;
    }
    return found;
  }

  absl::Status Read(std::span<const BlobRange> blobs, PieceSink sink) override {
    std::vector<PackFolder::Reader> readers(packs_.begin(), packs_.end());
    for (const BlobRange& blob : blobs) {
      absl::StatusOr<std::string> packed = ReadPacked(blob.digest, readers);
      if (!packed.ok()) {
        // A file of its own may have the same content.
        const absl::Status status = ReadOne(blob, sink);
        RETURN_IF_ERROR(absl::IsNotFound(status) ? packed.status() : status);
        continue;
      }
      const auto read = [&](int64_t offset, int64_t length) -> absl::StatusOr<std::string> {
        return packed->substr(offset, length);
      };
      const BlobRange checked = {blob.digest, blob.start, /*is_checked_by_reader=*/true};
      RETURN_IF_ERROR(ReadAndCheck(checked, {std::ssize(*packed), read, [] {}}, sink));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<Writer> NewWriter() override {
    return MakeFolderWriter(current(), packs_.front());
  }

  absl::Status List(absl::FunctionRef<absl::Status(const std::string&)> visit) override {
    RETURN_IF_ERROR(CheckIsThere());
    RETURN_IF_ERROR(LoadPacks());
    absl::flat_hash_set<RawDigest> packed;
    for (PackFolder& packs : packs_) {
      for (const RawDigest& digest : packs.List()) {
        if (packed.insert(digest).second) RETURN_IF_ERROR(visit(ToHex(digest)));
      }
    }
    for (const BlobFolder& folder : folders_.all) {
      for (int shard = 0; shard < kShardCount; ++shard) {
        ASSIGN_OR_RETURN(const std::vector<fs::path> paths, ListAll(ShardOf(folder, shard)));
        for (const fs::path& path : paths) {
          const std::string digest = path.filename();
          // Locate passes over links, and over a second copy.
          if (!IsDigest(digest) || packed.contains(ToRaw(digest)) ||
              Locate(digest).value_or(File()).path != path.native()) {
            continue;
          }
          RETURN_IF_ERROR(visit(digest));
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Remove(Digests digests) override {
    for (const BlobFolder& folder : folders_.all) {
      for (const std::string& digest : digests) UnlinkIn(folder.PathOf(digest));
    }
    absl::Status status;
    for (PackFolder& packs : packs_) status.Update(packs.Remove(digests));
    return status;
  }

  int64_t PartialBytes(const std::string& digest) override {
    const std::optional<struct stat> info = ReadableFile(absl::StrCat(incoming_, digest));
    return info ? info->st_size : 0;
  }

  std::vector<PartialUpload> ListPartialUploads() override {
    std::vector<PartialUpload> partials;
    for (const BlobFolder& folder : folders_.all) {
      if (IsSymlink(folder.incoming())) continue;
      for (const fs::path& path : ListFolder(folder.incoming())) {
        partials.push_back({path.filename(), absl::FromUnixNanos(StampOf(path).modified_nanos)});
      }
    }
    return partials;
  }

  bool RemovePartialUpload(const std::string& name) override {
    bool is_removed = false;
    for (const BlobFolder& folder : folders_.all) {
      if (IsSymlink(folder.incoming())) continue;
      const fs::path path = folder.incoming() / name;
      const Fd lock = TryLockPartialFile(path);
      is_removed |= lock.valid() && ::unlink(path.c_str()) == 0;
    }
    return is_removed;
  }

  std::vector<std::string> ListDamaged() override {
    std::vector<std::string> digests;
    for (const BlobFolder& folder : folders_.all) {
      for (int shard = 0; shard < kShardCount; ++shard) {
        for (const fs::path& path : ListFolder(ShardOf(folder, shard))) {
          if (path.extension() != kDamagedSuffix || !IsDigest(path.stem().native())) continue;
          digests.push_back(path.stem());
        }
      }
    }
    return digests;
  }

  void RemoveDamaged(const std::string& digest) override {
    for (const BlobFolder& folder : folders_.all) {
      UnlinkIn(absl::StrCat(folder.PathOf(digest), kDamagedSuffix));
    }
  }

  absl::Status CheckIsThere() override { return folders_.CheckAreThere(); }

  absl::Time LastWrite() override {
    absl::Time latest = absl::InfinitePast();
    const auto look_at = [&](const fs::path& path) {
      struct stat info = {};
      if (::lstat(path.c_str(), &info) != 0) return;
      latest = std::max(latest, absl::TimeFromTimespec(info.st_mtim));
    };
    look_at(current().incoming());
    std::ranges::for_each(ListFolder(current().incoming()), look_at);
    return latest;
  }

  fs::path disk() const override { return current().root; }

 private:
  struct File {
    std::string path;
    BlobInfo info;
  };

  const BlobFolder& current() const { return folders_.all.front(); }

  static std::optional<File> FileAt(const std::string& path) {
    const std::optional<struct stat> info = ReadableFile(path);
    if (!info) return std::nullopt;
    const absl::Time touched = absl::TimeFromTimespec(info->st_mtim);
    return File{path, {info->st_size, touched, touched}};
  }

  std::optional<File> Locate(std::string_view digest) const {
    for (const BlobFolder& folder : folders_.all) {
      if (std::optional<File> file = FileAt(folder.PathOf(digest))) return file;
    }
    if (folders_.shared_storage.blob_folder().empty()) return std::nullopt;
    // NFS remembers that a name was missing until its folder is opened again.
    const fs::path path = current().PathOf(digest);
    const bool is_reopened =
        OpenFile(current().root, O_RDONLY).ok() && OpenFile(path.parent_path(), O_RDONLY).ok();
    return is_reopened ? FileAt(path) : std::nullopt;
  }

  absl::Status LoadPacks() {
    for (PackFolder& packs : packs_) RETURN_IF_ERROR(packs.Load());
    return absl::OkStatus();
  }

  std::optional<BlobInfo> FindPacked(std::string_view digest, bool touches) {
    for (PackFolder& packs : packs_) {
      const std::optional<PackFolder::Info> info = packs.Find(digest);
      if (!info || (touches && !packs.Touch(digest))) continue;
      return BlobInfo{info->size, info->written, info->touched_until};
    }
    return std::nullopt;
  }

  absl::StatusOr<std::string> ReadPacked(const std::string& digest,
                                         std::vector<PackFolder::Reader>& readers) const {
    for (PackFolder::Reader& reader : readers) {
      absl::StatusOr<std::string> content = reader.Read(digest);
      if (absl::IsNotFound(content.status())) continue;
      if (!absl::IsDataLoss(content.status())) return content;
      const fs::path aside = absl::StrCat(current().PathOf(digest), kDamagedSuffix);
      if (!IsSymlink(aside.parent_path()) && MakeFolders(aside.parent_path(), 0700).ok()) {
        WriteToFile(aside, reader.damaged(), O_EXCL).IgnoreError();
      }
      LOG(ERROR) << content.status().message() << ", which counts as missing until the same "
                 << "content is uploaded again; check the disk";
      return DamagedBlob(digest);
    }
    return NoSuchBlob(digest);
  }

  absl::Status ReadOne(const BlobRange& blob, PieceSink sink) const {
    const std::optional<File> found = Locate(blob.digest);
    if (!found) return NoSuchBlob(blob.digest);
    const absl::StatusOr<Fd> file = OpenFile(found->path, O_RDONLY | O_NOFOLLOW);
    if (absl::IsNotFound(file.status())) return NoSuchBlob(blob.digest);
    RETURN_IF_ERROR(file.status());
    const auto read = [&](int64_t offset, int64_t length) -> absl::StatusOr<std::string> {
      absl::StatusOr<std::string> piece = ReadAt(*file, offset, length, found->path);
      if (!piece.status().message().ends_with(std::generic_category().message(EIO))) return piece;
      return absl::DataLossError(piece.status().message());
    };
    const auto set_aside = [&] { SetFileAside(*file, found->path); };
    return ReadAndCheck(blob, {::lseek(file->get(), 0, SEEK_END), read, set_aside}, sink);
  }

  const BlobFolders folders_;
  const std::string incoming_ = current().incoming() / "";
  std::list<PackFolder> packs_;  // One for each folder.
};

}  // namespace

std::unique_ptr<BlobPlace> MakeFolderPlace(BlobFolders folders) {
  return std::make_unique<FolderPlace>(std::move(folders));
}

}  // namespace muster
