#include "common/files/tree.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/digest.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

bool IsWellFormed(const v1::FileEntry& entry) {
  if (!IsSafePath(entry.path())) return false;
  if (entry.has_link_target()) return IsSafeLink(entry.path(), entry.link_target());
  return entry.folder() || entry.deleted() || IsDigest(entry.digest());
}

bool SameContent(const v1::FileEntry& a, const v1::FileEntry& b) {
  return a.digest() == b.digest() && a.link_target() == b.link_target();
}

// Adds the entry unless it collides.
bool TryAdd(Tree& tree, const v1::FileEntry& entry) {
  const auto existing = tree.find(entry.path());
  if (existing != tree.end()) return SameContent(existing->second, entry);
  if (Collides(tree, entry.path())) return entry.folder();  // An empty folder is no loss.
  tree.emplace(entry.path(), entry);
  return true;
}

// Whether the path follows the tree's last, in the same folder. It then collides with nothing.
bool FollowsLast(const Tree& tree, std::string_view path) {
  if (tree.empty()) return false;
  const std::string_view last = tree.rbegin()->first;
  return last < path && last.substr(0, last.rfind('/') + 1) == path.substr(0, path.rfind('/') + 1);
}

absl::Status AddChecked(Tree& tree, v1::FileEntry entry) {
  const bool is_well_formed = IsWellFormed(entry);
  if (is_well_formed && FollowsLast(tree, entry.path())) {
    std::string path = entry.path();
    tree.emplace_hint(tree.end(), std::move(path), std::move(entry));
  } else if (!is_well_formed || !TryAdd(tree, entry)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the file list's entry ", Quoted(entry.path()),
                     " is malformed, collides with another, or leads out of its folder"));
  }
  return absl::OkStatus();
}

}  // namespace

bool IsSafePath(std::string_view path) {
  if (path.size() > 4000 || path.find('\0') != std::string_view::npos) return false;
  for (const std::string_view component : absl::StrSplit(path, '/')) {
    if (component.empty() || component == "." || component == "..") return false;
  }
  return true;
}

std::optional<std::string> NormalizedPath(std::string_view path) {
  std::string normal = std::filesystem::path(path).lexically_normal().native();
  if (normal.ends_with('/')) normal.pop_back();
  if (normal != "." && !IsSafePath(normal)) return std::nullopt;
  return normal;
}

bool IsSafeLink(std::string_view path, std::string_view target) {
  if (target.empty() || target.starts_with('/') || target.find('\0') != std::string_view::npos) {
    return false;
  }
  // Only a leading ".." can be counted: after a name, which may be a link, it could lead anywhere.
  int64_t levels_up = std::ranges::count(path, '/');
  for (const std::string_view component : absl::StrSplit(target, '/', absl::SkipEmpty())) {
    if (component == "..") {
      if (--levels_up < 0) return false;
    } else if (component != ".") {
      levels_up = 0;
    }
  }
  return true;
}

bool Collides(const Tree& tree, std::string_view path) {
  for (size_t end = path.size(); end != std::string_view::npos && end > 0;
       end = path.rfind('/', end - 1)) {
    const auto ancestor = tree.find(path.substr(0, end));
    if (ancestor != tree.end() && (end == path.size() || !ancestor->second.folder())) return true;
  }
  const auto next = tree.lower_bound(absl::StrCat(path, "/"));
  return next != tree.end() && IsUnder(next->first, path);
}

absl::StatusOr<Tree> ToTree(const google::protobuf::RepeatedPtrField<v1::FileEntry>& entries) {
  Tree tree;
  for (const v1::FileEntry& entry : entries) RETURN_IF_ERROR(AddChecked(tree, entry));
  return tree;
}

absl::StatusOr<Tree> ParseTree(std::string_view serialized) {
  v1::FileTree message;
  if (!message.ParseFromString(serialized) || message.entries_size() > kMaxTreeEntries) {
    return absl::InvalidArgumentError(
        absl::StrCat("the blob is not a FileTree of at most ", kMaxTreeEntries, " entries"));
  }
  Tree tree;
  for (v1::FileEntry& entry : *message.mutable_entries()) {
    RETURN_IF_ERROR(AddChecked(tree, std::move(entry)));
  }
  return tree;
}

std::string SerializeTree(const Tree& tree) {
  std::string serialized;
  for (const auto& [path, entry] : tree) AppendSerialized(entry, serialized);
  return serialized;
}

// Messages that follow each other read as one.
void AppendSerialized(const v1::FileEntry& entry, std::string& serialized) {
  thread_local v1::FileTree one;
  one.Clear();
  *one.add_entries() = entry;
  one.AppendToString(&serialized);
}

Tree MovedUnder(const std::string& folder, const Tree& tree) {
  Tree moved;
  for (const auto& [path, entry] : tree) {
    const std::string new_path = absl::StrCat(folder, "/", path);
    (moved[new_path] = entry).set_path(new_path);
  }
  return moved;
}

void AddKeepingBoth(Tree& tree, const Tree& part, const std::string& spare_folder) {
  for (auto [path, entry] : part) {
    for (std::string folder = spare_folder; !TryAdd(tree, entry); folder += "_") {
      entry.set_path(absl::StrCat(folder, "/", path));
    }
  }
}

}  // namespace muster
