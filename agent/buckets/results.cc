#include "agent/buckets/results.h"

#include <filesystem>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/jobs/bucket_url.h"
#include "common/text/utf8.h"

namespace muster::buckets {
namespace {

constexpr int kMostLinksFollowed = 40;  // As in Linux.

class Flattener {
 public:
  Flattener(const std::string& prefix, const Tree& tree) : prefix_(prefix), tree_(tree) {}

  Results Run() {
    for (const auto& [path, entry] : tree_) Add(path, entry, /*may_copy_folder=*/true);
    return std::move(results_);
  }

 private:
  // With no link in it; nothing if there are too many.
  std::optional<std::string> Resolve(std::filesystem::path path) const {
    for (int links = 0; links <= kMostLinksFollowed; ++links) {
      std::filesystem::path followed;
      bool has_link = false;
      for (const std::filesystem::path& name : path.lexically_normal()) {
        if (name.empty()) continue;
        followed /= name;
        const auto found = has_link ? tree_.end() : tree_.find(followed.native());
        if (found == tree_.end() || !found->second.has_link_target()) continue;
        followed.replace_filename(found->second.link_target());
        has_link = true;
      }
      if (!has_link) return followed;
      path = followed;
    }
    return std::nullopt;
  }

  void Add(const std::string& path, const v1::FileEntry& entry, bool may_copy_folder) {
    if (entry.has_link_target()) {
      if (!AddLink(path, entry, may_copy_folder)) results_.dropped_links.push_back(path);
      return;
    }
    const std::string key = absl::StrCat(prefix_, path, entry.folder() ? "/" : "");
    if (key.size() > kMaxBucketKeyBytes || !IsUtf8(key)) return results_.unfit.push_back(path);
    results_.objects.push_back({key, entry.folder() ? nullptr : &entry});
  }

  // A folder is not copied within a copy, which could go on for ever.
  bool AddLink(const std::string& path, const v1::FileEntry& link, bool may_copy_folder) {
    const std::optional<std::string> target = Resolve(link.path());
    if (!target || copies_ >= kMaxTreeEntries) return false;
    if (const auto found = tree_.find(*target); found != tree_.end()) {
      Add(path, found->second, /*may_copy_folder=*/false);
      return true;
    }
    if (!may_copy_folder || IsUnder(link.path(), *target)) return false;
    const auto first = tree_.lower_bound(*target + "/");
    auto next = first;
    for (; next != tree_.end() && IsUnder(next->first, *target); ++next, ++copies_) {
      Add(path + next->first.substr(target->size()), next->second, /*may_copy_folder=*/false);
    }
    return next != first;
  }

  const std::string& prefix_;
  const Tree& tree_;
  Results results_;
  int64_t copies_ = 0;
};

}  // namespace

Results ResultsUnder(const std::string& prefix, const Tree& tree) {
  return Flattener(prefix, tree).Run();
}

}  // namespace muster::buckets
