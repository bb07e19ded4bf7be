#include "coordinator/core/describe/missing_files.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/files/workdir/left_out.h"
#include "common/jobs/states.h"

namespace muster {
namespace {

using Entry = std::pair<std::string, std::string>;

// The other kinds have a cause of their own, whatever paths they name.
constexpr CauseKind kPlainKinds[] = {CauseKind::kException, CauseKind::kExit, CauseKind::kStart};
constexpr std::string_view kSignsOfAbsence[] = {
    "no such",        "not found",       "notfound",           "not exist",
    "n't exist",      "missing",         "not find",           "n't find",
    "unable to find", "not open",        "n't open",           "unable to open",
    "failed to open", "not a directory", "not a local folder", "n't load"};
// The search runs whenever a job is shown, so it has to stay short.
constexpr size_t kMostStarts = 8;
constexpr int kMostNamesTried = 256;
constexpr size_t kLongestName = 512;

bool IsGits(std::string_view rule) {
  return rule.ends_with(".gitignore") || rule == kRepositoryExcludes || rule == kGlobalExcludes;
}

std::string_view FixFor(std::string_view rule) {
  if (IsGits(rule)) {
    return "list what the job needs under `inputs:`, or have git track it with `git add -f`";
  }
  if (rule.ends_with(".musterignore")) return "remove that rule, or list it under `inputs:`";
  if (rule == kIsEnvironment) return "build one with `setup:`, or name the nodes' in `python_env:`";
  if (rule == kIsHistory)
    return "pass what the script asks of it, such as the commit, with `--env`";
  if (rule == kIsClusterState) {
    return "give the job its credentials through `secrets:`";
  }
  return "list a readable file or folder under `inputs:`, or the nodes' own path under `mounts:`";
}

std::string Explanation(const Entry& entry) {
  const auto& [path, rule] = entry;
  if (rule == kHoldsToken || rule == kIsPrivateKey || rule == kIsCredentials) {
    return absl::StrCat(path, " was not sent with the job (", rule,
                        "); give the job its credentials through `secrets:`, or add the line `",
                        LineThatBringsBack(path), "` to .musterignore");
  }
  const bool is_ignored = IsGits(rule) || rule.ends_with(".musterignore");
  return absl::StrCat(path, " was not sent with the job",
                      is_ignored ? absl::StrCat(", because ", rule, " leaves it out")
                                 : absl::StrCat(" (", rule, ")"),
                      "; ", FixFor(rule));
}

// What follows `sign`, up to the end of a Python name.
std::string_view NameAfter(std::string_view text, std::string_view sign) {
  const size_t start = text.find(sign);
  if (start == std::string_view::npos) return "";
  text.remove_prefix(start + sign.size());
  absl::ConsumePrefix(&text, "'");
  return text.substr(0, text.find_first_of("'\"; )\n"));
}

// As a path, such as "pkg/models"; empty if the line names none.
std::string MissingModule(std::string_view line) {
  std::string module(NameAfter(line, "No module named "));
  if (const std::string_view name = NameAfter(line, "cannot import name "); !name.empty()) {
    std::string_view package = NameAfter(line, "' from partially initialized module ");
    if (package.empty()) package = NameAfter(line, "' from ");
    module = absl::StrCat(package, ".", name);
  }
  return absl::StrReplaceAll(module, {{".", "/"}});
}

// "a/b" for "a/b.py", "a/b/*.py" and "a/b.cpython-312-x86_64-linux-gnu.so"; empty for other files.
std::string_view ModuleOf(std::string_view path) {
  if (!path.ends_with(".py") && !path.ends_with(".so")) return "";
  return absl::StripSuffix(path.substr(0, path.find('.', path.rfind('/') + 1)), "/*");
}

// Whatever could be a path: quoted texts, which may hold spaces, and words.
std::vector<std::string_view> NamesIn(std::string_view line) {
  std::vector<std::string_view> names =
      absl::StrSplit(line, absl::ByAnyChar("'\"`"), absl::SkipEmpty());
  for (const std::string_view word :
       absl::StrSplit(line, absl::ByAnyChar(" \t'\"`=,:;<>()[]{}"), absl::SkipEmpty())) {
    names.push_back(absl::StripSuffix(word, "."));
  }
  return names;
}

bool SaysAbsent(std::string_view line) {
  const std::string lower = absl::AsciiStrToLower(line);
  return std::ranges::any_of(kSignsOfAbsence,
                             [&](auto sign) { return absl::StrContains(lower, sign); });
}

class Search {
 public:
  Search(const v1::JobSpec& spec, std::string_view job_id, const v1::RootCause& cause)
      : spec_(spec),
        job_id_(job_id),
        cause_(cause),
        left_out_(spec.workdir().left_out().begin(), spec.workdir().left_out().end()) {
    FindStarts();
  }

  std::optional<Entry> Run() {
    if (auto found = InLine(cause_.message(), /*is_headline=*/true)) return found;
    const std::vector<std::string_view> lines = absl::StrSplit(cause_.output(), '\n');
    for (const std::string_view line : lines | std::views::reverse) {
      // The indented lines of a traceback are code.
      if (line.starts_with("  ") || (!SaysAbsent(line) && MissingModule(line).empty())) continue;
      if (auto found = InLine(line, /*is_headline=*/false)) return found;
    }
    return std::nullopt;
  }

 private:
  // A relative path may start in a folder that the command names.
  void FindStarts() {
    const v1::Command& command = spec_.command();
    const std::string text = absl::StrCat(command.shell(), " ", absl::StrJoin(command.args(), " "));
    for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \t\n;&|()'\""))) {
      if (starts_.size() >= kMostStarts) return;
      const std::optional<std::string> path = NormalizedPath(word);
      if (!path || *path == ".") continue;
      for (const std::string& start : {*path + "/", path->substr(0, path->rfind('/') + 1)}) {
        const auto inside = left_out_.lower_bound(start);
        const bool is_used = inside != left_out_.end() && inside->first.starts_with(start);
        if (is_used && std::ranges::count(starts_, start) == 0) starts_.push_back(start);
      }
    }
  }

  std::optional<Entry> InLine(std::string_view line, bool is_headline) {
    if (const std::string module = MissingModule(line); !module.empty()) {
      return module.size() > kLongestName || names_left_-- <= 0 ? std::nullopt : ForModule(module);
    }
    const bool says_absent = !is_headline || SaysAbsent(line);
    for (const std::string_view name : NamesIn(line)) {
      // In `KeyError: 'data'`, that word is no path.
      if (!says_absent && name.find_first_of("/.") == std::string_view::npos) continue;
      if (name.size() > kLongestName || names_left_-- <= 0) continue;
      if (auto found = ForName(name, says_absent)) return found;
    }
    return std::nullopt;
  }

  // Any folder may be on Python's path.
  std::optional<Entry> ForModule(const std::string& module) const {
    for (fs::path part = module; part.has_relative_path(); part = part.parent_path()) {
      for (const auto& [path, rule] : left_out_) {
        const std::string_view own = ModuleOf(path);
        if (own != part.native() && !own.ends_with("/" + part.native())) continue;
        const std::string folder(own);
        if (!IsProvided(folder)) return Entry(left_out_.contains(folder) ? folder : path, rule);
      }
    }
    return std::nullopt;
  }

  std::optional<Entry> ForName(std::string_view name, bool says_absent) const {
    if (name.starts_with('/')) {
      // An attempt's workdir is ".../ATTEMPT/work", and that id starts with the job's.
      constexpr std::string_view kWork = "/work/";
      const size_t work = name.find(kWork, name.find(job_id_));
      if (work == std::string_view::npos) return std::nullopt;
      return ForPath(std::string(name.substr(work + kWork.size())), says_absent);
    }
    for (const std::string& start : starts_) {
      if (auto found = ForPath(absl::StrCat(start, name), says_absent)) return found;
    }
    return std::nullopt;
  }

  std::optional<Entry> ForPath(const std::string& written, bool says_absent) const {
    const std::string normal = fs::path(written).lexically_normal();
    const std::string_view path = absl::StripSuffix(normal, "/");
    if (!IsSafePath(path) || IsProvided(path)) return std::nullopt;
    for (fs::path part = path; !part.empty(); part = part.parent_path()) {
      auto found = left_out_.find(part);
      // A pattern may also match what was sent.
      if (found == left_out_.end() && says_absent)
        found = left_out_.find(PatternFor(part.native()));
      if (found != left_out_.end()) return *found;
    }
    return std::nullopt;
  }

  // These are in the workdir, whatever an ignore file says.
  bool IsProvided(std::string_view path) const {
    const std::string checkpoints = NormalizedPath(spec_.checkpoint_dir()).value_or(".");
    return (checkpoints != "." && IsUnder(path, checkpoints)) ||
           std::ranges::any_of(spec_.inputs(),
                               [&](const v1::Input& input) { return IsUnder(path, input.path()); });
  }

  const v1::JobSpec& spec_;
  const std::string_view job_id_;
  const v1::RootCause& cause_;
  const std::map<std::string, std::string> left_out_;
  std::vector<std::string> starts_ = {""};
  int names_left_ = kMostNamesTried;
};

}  // namespace

void ExplainMissingFile(const v1::JobSpec& spec, std::string_view job_id, v1::RootCause& cause) {
  if (spec.workdir().left_out().empty() || std::ranges::count(kPlainKinds, KindOf(cause)) == 0)
    return;
  const std::optional<Entry> found = Search(spec, job_id, cause).Run();
  if (!found) return;
  cause.set_next_step(absl::StrCat(
      Explanation(*found), cause.next_step().empty() ? "" : "; or else ", cause.next_step()));
}

}  // namespace muster
