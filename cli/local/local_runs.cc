#include "cli/local/local_runs.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <tuple>

#include "common/files/digest.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

constexpr std::string_view kRunsJobFile = "job";
constexpr std::string_view kFetchedMark = "fetched";
constexpr std::string_view kNameFile = "name";
constexpr std::string_view kFalseStartMark = "false-start";
constexpr size_t kRunsKept = 5;
constexpr auto kRunLifetime = std::chrono::days(30);

fs::path ListOfThisFolder() {
  std::error_code ignored;
  return UserCacheFolder("/nonexistent") / "runs" / DigestOf(fs::current_path(ignored).native());
}

fs::file_time_type StartOfRun(const fs::path& entry) {
  std::error_code ignored;
  return fs::last_write_time(entry / kRunsJobFile, ignored);
}

bool HasRunEnded(const fs::path& entry) {
  std::error_code ignored;
  return fs::exists(entry / kRunsJobFile, ignored) && LockStateFolder(entry, "run").ok();
}

bool IsFalseStart(const fs::path& entry) {
  std::error_code ignored;
  return fs::exists(entry / kFalseStartMark, ignored);
}

std::string NameOfRun(const fs::path& entry) {
  return ReadFile(entry / kNameFile, kKiB).value_or("");
}

// The folder of a run that was killed stays, since it may hold the only copy of the job's files.
void DropRun(const fs::path& entry) {
  std::error_code error;
  const fs::path folder = fs::canonical(entry, error);
  if (!error && !HasRunEnded(folder)) return;
  if (!error && fs::exists(folder / kFetchedMark, error)) RemoveAll(folder);
  fs::remove(entry, error);
}

void LinkRun(const fs::path& folder) {
  std::error_code ignored;
  MakeFolders(ListOfThisFolder(), 0700).IgnoreError();
  fs::create_directory_symlink(folder, ListOfThisFolder() / folder.filename(), ignored);
}

}  // namespace

fs::path UserCacheFolder(const fs::path& fallback) {
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache/muster" : fallback;
}

void ListRun(const LocalRun& run) {
  RemoveAll(run.folder / kFetchedMark);
  RemoveAll(run.folder / kFalseStartMark);
  WritePrivateFile(run.folder / kNameFile, run.name).IgnoreError();
  if (WritePrivateFile(run.folder / kRunsJobFile, run.job_id).ok()) LinkRun(run.folder);
}

void UnlistRun(const fs::path& folder) {
  std::error_code ignored;
  fs::remove(ListOfThisFolder() / folder.filename(), ignored);
  fs::remove(ListOfThisFolder(), ignored);  // If it is empty.
}

void KeepRun(const fs::path& folder, bool is_false_start) {
  const fs::path own = ListOfThisFolder() / folder.filename();
  std::error_code error;
  if (!fs::exists(own, error)) return RemoveAll(folder);
  const auto oldest = fs::file_time_type::clock::now() - kRunLifetime;
  for (const fs::path& list : ListFolder(own.parent_path().parent_path())) {
    for (const fs::path& entry : ListFolder(list)) {
      const bool is_replaced = list == own.parent_path() && IsFalseStart(entry);
      if (entry != own && (is_replaced || StartOfRun(entry) < oldest)) DropRun(entry);
    }
    fs::remove(list, error);
  }
  if (is_false_start) {
    WritePrivateFile(folder / kFalseStartMark, "").IgnoreError();
  } else {
    std::vector<fs::path> others = ListFolder(own.parent_path());
    std::erase(others, own);
    std::ranges::stable_sort(others, std::greater(), StartOfRun);
    for (size_t i = kRunsKept - 1; i < others.size(); ++i) DropRun(others[i]);
  }
  WritePrivateFile(folder / kFetchedMark, "").IgnoreError();
  if (folder == own) return;
  // Out of the reach of whatever cleans the temporary folder, unless that needs a copy.
  fs::remove(own, error);
  fs::rename(folder, own, error);
  if (error) LinkRun(folder);
}

std::optional<LocalRun> TakeLastRun(const fs::path& empty, std::string_view name) {
  std::vector<fs::path> entries = ListFolder(ListOfThisFolder());
  std::erase_if(entries, std::not_fn(HasRunEnded));
  if (entries.empty()) return std::nullopt;
  const fs::path entry = std::ranges::max(entries, {}, [&](const fs::path& each) {
    return std::tuple(!name.empty() && NameOfRun(each) == name, !IsFalseStart(each),
                      StartOfRun(each));
  });
  std::error_code error;
  fs::path folder = fs::read_symlink(entry, error);
  if (error) {
    fs::rename(entry, empty, error);
    folder = error ? entry : empty;
    LinkRun(folder);
  }
  return LocalRun{folder, ReadFile(folder / kRunsJobFile, kKiB).value_or(""), NameOfRun(folder),
                  IsFalseStart(folder)};
}

}  // namespace muster::cli
