// One repository's part of the cache, laid out as huggingface_hub does it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace muster {

// Every name must be safe as part of a path. Other processes may use the cache at the same time.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, const std::string& repository);

  // The Remember functions do nothing in a cache that cannot be written.
  std::string Commit(const std::string& revision) const;  // Empty if unknown.
  void RememberCommit(const std::string& revision, const std::string& commit) const;

  std::string Renaming() const;  // The repository that this name last led to, or empty.
  void RememberRenaming(const std::string& repository) const;

  bool IsAbsent(const std::string& commit, const std::string& name) const;
  void RememberAbsent(const std::string& commit, const std::string& name) const;

  std::optional<std::filesystem::path> File(const std::string& commit,
                                            const std::string& name) const;
  std::filesystem::path Blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path Lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

  // Makes the blob a file of the commit. Throws std::filesystem::filesystem_error.
  std::filesystem::path Link(const std::string& commit, const std::string& name,
                             const std::string& etag) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// A name beside `path` that no other process picks, on any machine that shares the folder.
std::filesystem::path UniqueSibling(const std::filesystem::path& path);

}  // namespace muster
