#include "common/files/workdir/left_out.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Entry = std::pair<std::string, std::string>;

constexpr size_t kMaxTextBytes = 256;
constexpr int kMostNamedAlike = 32;
constexpr int kEntriesSearchedForCode = 64;

// A folder of logs named wandb/ is not why `import wandb` fails.
bool HoldsCode(const fs::path& folder, int levels_below) {
  std::error_code error;
  int entries_left = kEntriesSearchedForCode;
  for (fs::directory_iterator it(folder, error), end; it != end && entries_left-- > 0;
       it.increment(error)) {
    if (it->path().extension() == ".py") return true;
    if (levels_below > 0 && HoldsCode(it->path(), levels_below - 1)) return true;
  }
  return false;
}

std::vector<Entry> ShallowestFirst(const std::map<std::string, std::string>& reasons) {
  std::map<std::string, int> alike;
  for (const auto& [path, rule] : reasons) ++alike[PatternFor(path)];
  std::map<std::string, std::string> kept;
  for (const auto& [path, rule] : reasons) {
    const std::string pattern = PatternFor(path);
    // A lone "*" would match any word.
    const std::string& key = alike[pattern] > kMostNamedAlike && pattern != "*" ? pattern : path;
    if (rule != kIsCache && IsLeftOutEntry(key, rule)) kept.emplace(key, rule);
  }
  std::vector<Entry> entries(kept.begin(), kept.end());
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::ranges::count(entry.first, '/'); });
  return entries;
}

}  // namespace

std::string LineThatBringsBack(std::string_view path) {
  return "!" + absl::StrReplaceAll(path, {{"\\", "\\\\"}, {"[", "\\["}, {"?", "\\?"}});
}

bool IsLeftOutEntry(std::string_view path, std::string_view rule) {
  const auto is_line = [](std::string_view text) {
    return !text.empty() && text.size() <= kMaxTextBytes && Printable(text) == text;
  };
  return is_line(path) && is_line(rule) && IsSafePath(path);
}

std::string PatternFor(std::string_view path) {
  const size_t name = path.rfind('/') + 1;
  const size_t dot = path.rfind('.');
  const bool has_extension = dot != std::string_view::npos && dot > name;
  return absl::StrCat(path.substr(0, name), "*", has_extension ? path.substr(dot) : "");
}

std::map<std::string, std::string> SummarizeLeftOut(const fs::path& folder,
                                                    const WorkdirScan& scan) {
  std::map<std::string, std::string> summary;
  size_t bytes = 0;
  const auto add = [&](const std::string& path, const std::string& rule) {
    bytes += path.size() + rule.size();
    if (bytes > kMaxLeftOutBytes || summary.size() == kMaxLeftOutEntries) return false;
    if (IsLeftOutEntry(path, rule)) summary.emplace(path, rule);
    return true;
  };
  for (const auto& [path, rule] : ShallowestFirst(scan.reasons)) {
    if (!add(path, rule)) break;
    if (HoldsCode(folder / path, /*levels_below=*/1)) add(path + "/*.py", rule);
  }
  return summary;
}

}  // namespace muster
