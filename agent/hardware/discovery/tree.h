// A read-only tree of small files, so that one reader serves /sys, a copy of it and an archive.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "common/text/units.h"

namespace muster::discovery {

inline constexpr int64_t kMaxTreeEntries = 500'000;
inline constexpr int64_t kMaxTextBytes = 16 * kMiB;
inline constexpr int64_t kMaxArchiveBytes = 64 * kMiB;
inline constexpr int64_t kMaxUnpackedBytes = 256 * kMiB;

// Paths are relative to the tree's root, and links in them are followed.
class Tree {
 public:
  struct Entry {
    enum class Kind { kFile, kFolder, kLink };
    std::string name;
    Kind kind;
  };

  virtual ~Tree() = default;

  // A regular file of up to `limit` bytes; nothing if it is missing, larger or unreadable.
  virtual std::optional<std::string> Read(const fs::path& path, int64_t limit) const = 0;
  // In no order; empty if `folder` is not one.
  virtual std::vector<Entry> List(const fs::path& folder) const = 0;
  // The same for every path that leads to one place; empty if it leads nowhere.
  virtual fs::path Resolve(const fs::path& path) const = 0;

  // A sysfs attribute without the white space around it; empty if it cannot be read.
  std::string Text(const fs::path& path) const;
  std::optional<int64_t> Number(const fs::path& path) const;
  // The names in `folder` that are `prefix` and a number, in the order of the numbers.
  std::vector<std::string> Numbered(const fs::path& folder, std::string_view prefix = "") const;
};

class FolderTree final : public Tree {
 public:
  explicit FolderTree(fs::path root) : root_(std::move(root)) {}

  std::optional<std::string> Read(const fs::path& path, int64_t limit) const override;
  std::vector<Entry> List(const fs::path& folder) const override;
  fs::path Resolve(const fs::path& path) const override;

 private:
  fs::path root_;
};

// Whether `bytes` start like a tar, gzip or zip file.
bool IsArchive(std::string_view bytes);

// Reads an archive into memory. A compressed file that is no archive becomes a tree of one file.
absl::StatusOr<std::unique_ptr<Tree>> ReadArchive(std::string_view bytes);

}  // namespace muster::discovery
