// Writes a tree's entries into a folder on this machine.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/files/partial_file.h"
#include "common/files/tree.h"
#include "common/os/files.h"

namespace muster {

// A file that has partly arrived is named PREFIX + DIGEST + ".part".
inline constexpr std::string_view kPartialPrefix = ".muster-";

// So that a script which picks its newest file picks the same one as before. Best effort.
void SetModeAndTime(const v1::FileEntry& entry, const fs::path& path);

// Whether this is from Unpacker::Losses, so that all other files have been written.
bool IsLossOfContent(const absl::Status& status);

// Makes `root`, and in it the tree's folders and links. Nothing is made through a link.
absl::Status MakeFoldersAndLinks(const Tree& tree, const fs::path& root);

// Takes blobs, checks each against its digest, and puts it at every path that has that content. A
// file appears whole or not at all, and what has come of a large one waits beside it for the next
// try. Nothing is written through a link. For one thread.
class Unpacker {
 public:
  using Entries = std::vector<const v1::FileEntry*>;
  struct Wanted {
    std::string digest;
    int64_t size = 0;
  };
  // Gets a blob that has been checked.
  using Receiver = std::function<void(const std::string& digest, std::string content)>;

  // `tree` must have passed ToTree, and must outlive this object.
  Unpacker(const Tree& tree, fs::path root) : tree_(&tree), root_(std::move(root)) {}
  // Writes nothing, and needs no Start. The files must be small, and must outlive this object.
  Unpacker(std::span<const v1::FileEntry* const> files, Receiver receiver);

  // Makes the folders and links. Call it first.
  absl::Status Start();

  // Finds the files that are there already, and returns their size.
  int64_t BytesToCheck();
  // Reads those, and leaves alone the ones that are right.
  absl::Status KeepWhatIsRight(const ByteCounter& count);

  // Hands the missing blobs to up to `most` others, which may work on different threads.
  std::vector<Unpacker> Split(size_t most);
  // Takes back what one of those has given up.
  void AddLosses(Unpacker& part);

  // The blobs that have not arrived whole yet, in the order of their paths.
  std::vector<Wanted> Missing() const;
  bool IsMissing(const std::string& digest) const { return missing_.contains(digest); }
  // How much of a missing blob is here. Its first piece must start there.
  int64_t ResumeOffset(const std::string& digest);

  // Three ways to provide a missing blob. The first two count all of it, also what was here.
  absl::Status Accept(const v1::BlobChunk& chunk, const ByteCounter& count = nullptr);
  absl::Status AcceptFile(const std::string& digest, const fs::path& source,
                          const ByteCounter& count);
  // `make` creates a file with the entry's content and mode, and answers for both.
  using FileMaker = std::function<absl::Status(const v1::FileEntry&, const fs::path& path)>;
  absl::Status Make(const std::string& digest, const FileMaker& make);

  // Stops waiting for a blob, whose files are then not written.
  void GiveUp(const std::string& digest, const absl::Status& why);
  // Names the files that were given up, if any. DATA_LOSS or NOT_FOUND, unless one of them was
  // given up for another reason, which may pass.
  absl::Status Losses() const;

  static absl::Status CopyAs(const v1::FileEntry& entry, const fs::path& from, const fs::path& to);

 private:
  Unpacker() = default;

  void Want(const v1::FileEntry& entry);
  bool IsSmall(const std::string& digest) const;
  absl::Status AcceptSmall(const v1::BlobChunk& chunk, const ByteCounter& count);
  absl::Status WriteSmall(const v1::FileEntry& entry, std::string_view content);
  absl::Status Complete(const std::string& digest, PartialFile content);
  absl::Status CopyToOthers(const std::string& digest, const fs::path& original);
  fs::path PartialOf(const std::string& digest) const;

  const Tree* tree_ = nullptr;
  fs::path root_;
  Receiver receiver_;
  std::string temporary_name_ = ".muster-" + RandomHex(6);
  // The keys are the entries' own digests.
  std::vector<std::string_view> order_;
  absl::flat_hash_map<std::string_view, Entries> missing_;
  std::set<const v1::FileEntry*> maybe_right_;
  absl::flat_hash_map<std::string, int64_t> offsets_;
  std::set<std::string> spoiled_;
  std::optional<PartialFile> arriving_;
  std::string small_arriving_;
  std::string open_parent_;  // Of the last small file, as a path in the tree.
  Fd open_folder_;
  std::set<std::string> lost_paths_;
  absl::Status loss_;
};

}  // namespace muster
