#include "sdk/cpp/workdir.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/config/connection.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr std::string_view kSkippedNames[] = {
    ".git", ".hg", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__", kOutputFolderName};
// Environments work only at the path where they were made, and a cluster's state holds its keys.
constexpr std::string_view kSkippedIfHolding[] = {"pyvenv.cfg", "conda-meta", "muster.db"};
constexpr std::string_view kFix =
    "; give a smaller folder as --workdir, and keep large data on "
    "the nodes";

bool IsSkipped(const fs::path& folder) {
  std::error_code ignored;
  const auto holds = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  return std::ranges::count(kSkippedNames, folder.filename().native()) > 0 ||
         std::ranges::any_of(kSkippedIfHolding, holds) || (holds("identity.yaml") && holds("lock"));
}

// A copy of admin.yaml or join.yaml, under whatever name.
bool HoldsToken(const LocalFile& file) {
  constexpr int64_t kLargestConfig = 16 * kKiB;
  const fs::path extension = file.location.extension();
  if (extension != ".yaml" && extension != ".yml") return false;
  const std::string text = ReadFile(file.location, kLargestConfig).value_or("");
  return text.find("-----BEGIN CERTIFICATE-----") != std::string::npos &&
         LoadConnection(file.location).ok();
}

absl::Status CheckSize(const fs::path& folder, const LocalFiles& files) {
  int64_t total = 0;
  std::map<std::string, int64_t> by_top_entry;
  for (const auto& [path, file] : files) {
    total += file.entry.size_bytes();
    by_top_entry[path.substr(0, path.find('/'))] += file.entry.size_bytes();
  }
  if (total <= kMaxWorkdirBytes) return absl::OkStatus();
  std::vector<std::pair<std::string, int64_t>> largest(by_top_entry.begin(), by_top_entry.end());
  std::ranges::sort(largest, std::greater(), [](const auto& entry) { return entry.second; });
  std::string message =
      absl::StrCat("the workdir ", Printable(folder.native()), " holds ", FormatBytes(total),
                   ", and the limit is ", FormatBytes(kMaxWorkdirBytes), kFix, ". The largest:");
  for (const auto& [name, bytes] : largest | std::views::take(3)) {
    absl::StrAppend(&message, "\n  ", FormatBytes(bytes), "  ", Printable(name));
  }
  return absl::InvalidArgumentError(message);
}

}  // namespace

absl::StatusOr<FolderScan> ScanWorkdir(const fs::path& folder) {
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  if (!fs::is_directory(root, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workdir ", Printable(folder.native()), " is not a folder"));
  }
  absl::StatusOr<FolderScan> scan = ScanFolder(root, {.skip_folder = IsSkipped});
  if (absl::IsOutOfRange(scan.status())) {
    return absl::InvalidArgumentError(absl::StrCat(scan.status().message(), kFix));
  }
  if (!scan.ok()) return scan;
  std::erase_if(scan->files, [&](const auto& entry) {
    if (!HoldsToken(entry.second)) return false;
    scan->left_out.push_back(Printable(entry.first) + " (it holds a cluster's token)");
    return true;
  });
  if (absl::Status size = CheckSize(root, scan->files); !size.ok()) return size;
  return scan;
}

}  // namespace muster
