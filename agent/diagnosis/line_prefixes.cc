#include "agent/diagnosis/line_prefixes.h"

#include <re2/re2.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster {
namespace {

constexpr size_t kPrefixBytes = 200;
constexpr size_t kMostLearnt = 32;

// Those that cannot be taken for a message, in any order.
constexpr char kUnmistakable[] =
    R"((?:\[default\d+\]:)"              // torchrun --tee
    R"(|\[[\d,]+\]<std(?:out|err)>: ?)"  // mpirun, horovodrun
    R"(|\([\w.]+ pid=\d+[^)]*\) )"       // Ray
    R"(| *\d+: )"                        // srun --label
    R"(|\[?(?:\d{4}-\d\d-\d\d[T ]|\w{3} [ \d]\d )?\d\d:\d\d:\d\d[\d.,:+Z]*\]? )+)";

RE2::Options AnyBytes() {
  RE2::Options options(RE2::Latin1);
  options.set_log_errors(false);
  return options;
}

// "gpu-3: " cannot be told from "KeyError: " by its form, but it also stands before a frame.
std::string_view PrefixShownBy(std::string_view line) {
  line = line.substr(0, kPrefixBytes);
  const size_t end = std::min(line.find("  File \""), line.find("  what():  "));
  if (end == std::string_view::npos) return "";
  static const RE2 kTorchs(R"((.*?)(?:\[rank\d+\]: ?)*)", AnyBytes());
  std::string_view prefix;
  RE2::FullMatch(line.substr(0, end), kTorchs, &prefix);
  return absl::StripAsciiWhitespace(prefix).empty() ? "" : prefix;
}

// It matches the same prefix at another time, or of another rank, and on a line that is blank.
std::string PatternFor(std::string_view prefix) {
  static const RE2 kNumber(R"(\d+)");
  static const RE2 kLastSpace(R"(\\ $)");
  std::string pattern = RE2::QuoteMeta(prefix);
  RE2::GlobalReplace(&pattern, kNumber, R"(\\d+)");
  RE2::Replace(&pattern, kLastSpace, "(?: |$)");
  return pattern;
}

std::optional<int> RankIn(std::string_view prefix, int first_rank) {
  static const RE2 kLocal(R"(\[default(\d{1,4})\]:)");
  static const RE2 kGlobal(R"([\[,](\d{1,6})\]<std)");
  int rank = 0;
  if (RE2::PartialMatch(prefix, kLocal, &rank)) return first_rank + rank;
  return RE2::PartialMatch(prefix, kGlobal, &rank) ? std::optional(rank) : std::nullopt;
}

std::string WithoutTimes(std::string_view prefix) {
  static const RE2 kTime(R"(\d+:\d\d[\d:.,]*|\d+\.\d{3,}\b|<std\w+>)");
  std::string source(absl::StripAsciiWhitespace(prefix));
  RE2::GlobalReplace(&source, kTime, "");
  return source;
}

}  // namespace

OutputLines WithoutLaunchersPrefixes(OutputLines lines, int first_rank) {
  std::set<std::string> patterns = {kUnmistakable};
  for (size_t i = lines.size(); i-- > 0 && patterns.size() <= kMostLearnt;) {
    const std::string_view prefix = PrefixShownBy(lines[i].text);
    if (!prefix.empty()) patterns.insert(PatternFor(prefix));
  }
  RE2::Options options = AnyBytes();
  options.set_longest_match(true);
  const RE2 any(absl::StrJoin(patterns, "|"), options);
  for (OutputLine& line : lines) {
    std::string_view prefix;
    if (!any.Match(line.text, 0, line.text.size(), RE2::ANCHOR_START, &prefix, 1)) continue;
    line.rank = RankIn(prefix, first_rank);
    line.source = WithoutTimes(prefix);
    line.text.erase(0, prefix.size());
  }
  return lines;
}

}  // namespace muster
