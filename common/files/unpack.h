// Writes a tree's entries into a folder on this machine.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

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

// Takes blobs, checks each against its digest, and puts it at every path that has that content. A
// file appears whole or not at all, and what has come of one waits beside it for the next try.
// Nothing is written through a link.
class Unpacker {
 public:
  // `tree` must have passed ToTree, and must outlive this object.
  Unpacker(const Tree& tree, fs::path root) : tree_(tree), root_(std::move(root)) {}

  // Makes the folders and links. Call it first.
  absl::Status Start();

  // Reads the files that are there already, and leaves alone those that are right.
  int64_t BytesToCheck() const;
  absl::Status KeepWhatIsRight(const ByteCounter& count);

  // The blobs that have not arrived whole yet, with their sizes.
  std::map<std::string, int64_t> Missing() const;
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
  using Entries = std::vector<const v1::FileEntry*>;

  absl::Status MakeRealFolders(const fs::path& relative);
  bool MayBeRight(const v1::FileEntry& entry) const;
  absl::Status Complete(const std::string& digest, PartialFile content);
  absl::Status PutInPlace(const v1::FileEntry& entry, const FileMaker& make);
  absl::Status CopyToOthers(const std::string& digest, const fs::path& original);
  fs::path PartialOf(const std::string& digest) const;

  const Tree& tree_;
  const fs::path root_;
  const std::string temporary_name_ = ".muster-" + RandomHex(6);
  std::map<std::string, Entries> missing_;
  std::map<std::string, int64_t> offsets_;
  std::set<std::string> spoiled_;
  std::optional<PartialFile> arriving_;
  std::set<std::string> lost_paths_;
  absl::Status loss_;
};

}  // namespace muster
