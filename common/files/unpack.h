// Writes a tree's entries into a folder on this machine.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "common/os/files.h"

namespace muster {

// Takes blobs piece by piece, checks each against its digest, and puts it at every path that has
// that content. A file appears whole or not at all. Nothing is written through a link.
class Unpacker {
 public:
  // `tree` must have passed ToTree, and must outlive this object.
  Unpacker(const Tree& tree, fs::path root) : tree_(tree), root_(std::move(root)) {}
  ~Unpacker();

  // Makes the folders and links. Call it first.
  absl::Status Start();
  // The blobs that have not arrived whole yet. Forgets a partly received one.
  std::vector<std::string> Missing();
  absl::Status Accept(const v1::BlobChunk& chunk);

 private:
  absl::Status MakeRealFolders(const fs::path& relative);
  absl::Status PutInPlace(const v1::FileEntry& entry, const fs::path& temporary);
  fs::path TemporaryFor(const v1::FileEntry& entry) const;
  void DropPartial();

  struct Partial {
    fs::path path;
    Fd file;
    Hasher hasher;
  };

  const Tree& tree_;
  const fs::path root_;
  const std::string temporary_name_ = ".muster-" + RandomHex(6);
  std::map<std::string, std::vector<const v1::FileEntry*>> missing_;
  std::optional<Partial> partial_;
};

}  // namespace muster
