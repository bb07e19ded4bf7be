// The Tree of an archive. Nothing is written to disk, and no link can lead out of it.
#include <archive.h>
#include <archive_entry.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/tree.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::discovery {
namespace {

using Kind = Tree::Entry::Kind;

struct Member {
  Kind kind = Kind::kFolder;
  std::optional<std::string> content;  // A file's bytes, if they are kept, or a link's target.
  std::string name;
  Member* parent = nullptr;
  std::map<std::string, std::unique_ptr<Member>> children;
};

class ArchiveTree final : public Tree {
 public:
  // Makes the folders on the way. Null if the path is too long to be one of sysfs.
  Member* Add(std::string_view name) {
    constexpr size_t kMaxPathBytes = 1024;
    if (name.size() > kMaxPathBytes) return nullptr;
    Member* member = &root_;
    for (const fs::path& part : fs::path(name).lexically_normal().relative_path()) {
      if (part.empty() || part == "." || part == "..") continue;
      std::unique_ptr<Member>& child = member->children[part];
      if (child == nullptr) {
        child = std::make_unique<Member>(Member{.name = part, .parent = member});
        ++size_;
      }
      member = child.get();
    }
    return member == &root_ ? nullptr : member;
  }

  int64_t size() const { return size_; }

  std::optional<std::string> Read(const fs::path& path, int64_t limit) const override {
    const Member* file = Find(path);
    if (file == nullptr || !file->content || std::ssize(*file->content) > limit) return {};
    return file->content;
  }

  std::vector<Entry> List(const fs::path& folder) const override {
    std::vector<Entry> entries;
    if (const Member* member = Find(folder)) {
      for (const auto& [name, child] : member->children) entries.push_back({name, child->kind});
    }
    return entries;
  }

  fs::path Resolve(const fs::path& path) const override {
    const Member* member = Find(path);
    if (member == nullptr) return {};
    std::string resolved;
    for (; member != &root_; member = member->parent) resolved.insert(0, "/" + member->name);
    return resolved.empty() ? "/" : resolved;
  }

 private:
  const Member* Find(const fs::path& path) const {
    int links_left = 40;
    return Follow(&root_, path, links_left);
  }

  const Member* Follow(const Member* member, const fs::path& path, int& links_left) const {
    if (path.is_absolute()) member = &root_;
    for (const fs::path& part : path.relative_path()) {
      if (part == "..") {
        member = member->parent;
      } else if (!part.empty() && part != ".") {
        const auto child = member->children.find(part);
        member = child == member->children.end() ? nullptr : child->second.get();
      }
      if (member != nullptr && member->kind == Kind::kLink) {
        member = links_left-- > 0 ? Follow(member->parent, *member->content, links_left) : nullptr;
      }
      if (member == nullptr) break;
    }
    return member;
  }

  Member root_;
  int64_t size_ = 0;
};

absl::Status Damaged(archive* reader) {
  const char* cause = archive_error_string(reader);
  return absl::InvalidArgumentError(absl::StrCat("the archive is cut off or damaged (",
                                                 Printable(cause != nullptr ? cause : "no end"),
                                                 "); copy or make it again"));
}

absl::Status TooLarge(std::string_view limit) {
  return absl::InvalidArgumentError(absl::StrCat("the archive holds more than the limit of ", limit,
                                                 "; pack only the GPUs' folders"));
}

// The current member's bytes; nothing if it is too large to be a capture, as a PCI resource is.
absl::StatusOr<std::optional<std::string>> ReadContent(archive* reader, int64_t& unpacked) {
  std::optional<std::string> content = "";
  char buffer[16 * kKiB];
  while (const la_ssize_t size = archive_read_data(reader, buffer, sizeof buffer)) {
    if (size < 0) return Damaged(reader);
    unpacked += size;
    if (unpacked > kMaxUnpackedBytes) return TooLarge(FormatBytes(kMaxUnpackedBytes));
    if (content) content->append(buffer, size);
    if (content && std::ssize(*content) > kMaxTextBytes) content.reset();
  }
  return content;
}

}  // namespace

bool IsArchive(std::string_view bytes) {
  constexpr size_t kTarMagicOffset = 257;
  return bytes.starts_with("\x1F\x8B") || bytes.starts_with("PK\3\4") ||
         (bytes.size() > kTarMagicOffset && bytes.substr(kTarMagicOffset).starts_with("ustar"));
}

absl::StatusOr<std::unique_ptr<Tree>> ReadArchive(std::string_view bytes) {
  const std::unique_ptr<archive, int (*)(archive*)> owner(archive_read_new(), archive_read_free);
  archive* reader = owner.get();
  archive_read_support_filter_gzip(reader);
  archive_read_support_format_tar(reader);
  archive_read_support_format_zip(reader);
  if (bytes.starts_with("\x1F\x8B")) archive_read_support_format_raw(reader);
  if (archive_read_open_memory(reader, bytes.data(), bytes.size()) != ARCHIVE_OK) {
    return Damaged(reader);
  }
  auto tree = std::make_unique<ArchiveTree>();
  int64_t unpacked = 0;
  archive_entry* entry = nullptr;
  for (int64_t count = 0;; ++count) {
    const int result = archive_read_next_header(reader, &entry);
    if (result == ARCHIVE_EOF) break;
    if (result != ARCHIVE_OK && result != ARCHIVE_WARN) return Damaged(reader);
    if (std::max(count, tree->size()) >= kMaxTreeEntries) {
      return TooLarge(absl::StrCat(kMaxTreeEntries, " entries"));
    }
    ASSIGN_OR_RETURN(std::optional<std::string> content, ReadContent(reader, unpacked));
    const char* name = archive_entry_pathname(entry);
    Member* member = name != nullptr ? tree->Add(name) : nullptr;
    if (member == nullptr || archive_entry_filetype(entry) == AE_IFDIR) continue;
    const char* symlink = archive_entry_symlink(entry);
    const char* hardlink = archive_entry_hardlink(entry);
    member->kind = symlink != nullptr || hardlink != nullptr ? Kind::kLink : Kind::kFile;
    member->content = symlink != nullptr    ? symlink
                      : hardlink != nullptr ? absl::StrCat("/", hardlink)
                                            : std::move(content);
  }
  // A tar file ends with blocks of zeros, but libarchive also accepts one that just stops.
  const bool is_tar = (archive_format(reader) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
  if (is_tar && archive_filter_bytes(reader, 0) == archive_read_header_position(reader)) {
    return Damaged(reader);
  }
  return tree;
}

}  // namespace muster::discovery
