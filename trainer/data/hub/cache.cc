#include "trainer/data/hub/cache.h"

#include <random>

#include "absl/strings/ascii.h"
#include "common/os/files.h"

namespace muster {
namespace {

// Our one addition to the layout: it lets a run without the hub check the true repository.
constexpr const char* kRenamingFile = ".repository";

std::string ReadWord(const fs::path& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path, 256).value_or("")));
}

void TryToWrite(const fs::path& path, const std::string& word) {
  std::error_code error;
  if (fs::exists(path, error) && ReadWord(path) == word) return;
  fs::create_directories(path.parent_path(), error);
  const fs::path temporary = UniqueSibling(path);
  if (WriteToFile(temporary, word, O_TRUNC, 0666).ok()) fs::rename(temporary, path, error);
  fs::remove(temporary, error);
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& cache, const std::string& repository) {
  std::string name = "models--" + repository;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = cache / name;
  locks_ = cache / ".locks" / name;
}

std::string RepositoryCache::Commit(const std::string& revision) const {
  return ReadWord(folder_ / "refs" / revision);
}

void RepositoryCache::RememberCommit(const std::string& revision, const std::string& commit) const {
  if (revision != commit) TryToWrite(folder_ / "refs" / revision, commit);
}

std::string RepositoryCache::Renaming() const { return ReadWord(folder_ / kRenamingFile); }

void RepositoryCache::RememberRenaming(const std::string& repository) const {
  TryToWrite(folder_ / kRenamingFile, repository);
}

bool RepositoryCache::IsAbsent(const std::string& commit, const std::string& name) const {
  std::error_code error;
  return fs::exists(folder_ / ".no_exist" / commit / name, error);
}

void RepositoryCache::RememberAbsent(const std::string& commit, const std::string& name) const {
  TryToWrite(folder_ / ".no_exist" / commit / name, "");
}

std::optional<fs::path> RepositoryCache::File(const std::string& commit,
                                              const std::string& name) const {
  std::error_code error;
  const fs::path path = folder_ / "snapshots" / commit / name;
  return fs::is_regular_file(path, error) ? std::optional(path) : std::nullopt;
}

fs::path RepositoryCache::Link(const std::string& commit, const std::string& name,
                               const std::string& etag) const {
  fs::path path = folder_ / "snapshots" / commit / name;
  fs::create_directories(path.parent_path());
  const fs::path temporary = UniqueSibling(path);
  std::error_code error;
  fs::create_symlink("../../blobs/" + etag, temporary, error);
  if (error) fs::copy_file(Blob(etag), temporary);  // Some shared disks have no links.
  fs::rename(temporary, path);
  return path;
}

fs::path UniqueSibling(const fs::path& path) {
  return path.string() + "." + std::to_string(std::random_device()()) + ".incomplete";
}

}  // namespace muster
