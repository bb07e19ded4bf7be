#include "agent/hardware/discovery/tree.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace muster::discovery {

std::string Tree::Text(const fs::path& path) const {
  const std::string text = Read(path, 64 * kKiB).value_or("");
  // tar pads an attribute with zeros, up to the 4096 bytes that sysfs claims for it.
  return std::string(absl::StripAsciiWhitespace(text.substr(0, text.find('\0'))));
}

std::optional<int64_t> Tree::Number(const fs::path& path) const {
  int64_t number = 0;
  return absl::SimpleAtoi(Text(path), &number) && number >= 0 ? std::optional(number)
                                                              : std::nullopt;
}

std::vector<std::string> Tree::Numbered(const fs::path& folder, std::string_view prefix) const {
  std::map<uint32_t, std::string> by_number;
  for (const Entry& entry : List(folder)) {
    uint32_t number = 0;
    if (entry.name.starts_with(prefix) &&
        absl::SimpleAtoi(entry.name.substr(prefix.size()), &number)) {
      by_number[number] = entry.name;
    }
  }
  std::vector<std::string> names;
  names.reserve(by_number.size());
  for (auto& [number, name] : by_number) names.push_back(std::move(name));
  return names;
}

std::optional<std::string> FolderTree::Read(const fs::path& path, int64_t limit) const {
  std::error_code error;
  if (!fs::is_regular_file(root_ / path, error)) return std::nullopt;
  absl::StatusOr<std::string> content = ReadFile(root_ / path, limit);
  return content.ok() ? std::optional(*std::move(content)) : std::nullopt;
}

std::vector<Tree::Entry> FolderTree::List(const fs::path& folder) const {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(root_ / folder, error), end;
       it != end && std::ssize(entries) <= kMaxTreeEntries; it.increment(error)) {
    entries.push_back({it->path().filename(), it->is_symlink(error)     ? Entry::Kind::kLink
                                              : it->is_directory(error) ? Entry::Kind::kFolder
                                                                        : Entry::Kind::kFile});
  }
  return entries;
}

fs::path FolderTree::Resolve(const fs::path& path) const {
  std::error_code error;
  return fs::canonical(root_ / path, error);
}

}  // namespace muster::discovery
