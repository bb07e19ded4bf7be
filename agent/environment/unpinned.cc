#include "agent/environment/unpinned.h"

#include <string>

#include "re2/re2.h"

namespace muster {

bool FetchesFromBranch(std::string_view text) {
  static const LazyRE2 kComment = {R"((?m)(^|\s)#.*$)"};
  static const LazyRE2 kUrl = {R"re((\b(?:git|hg)\+\w+://[^\s"'#]+))re"};
  static const LazyRE2 kPinnedUrl = {R"(@([0-9a-f]{7,64}|v?\d+(\.\d+)+([-.]?(a|b|rc|post)\d+)?)$)"};
  static const LazyRE2 kArchiveOfBranch = {
      R"(https?://\S+/(refs/heads/|(archive|zipball|tarball|raw)/(main|master)\b))"
      R"(|raw\.githubusercontent\.com/[^/\s]+/[^/\s]+/(main|master)/)"};
  static const LazyRE2 kClone = {R"(\bgit\s+(-[cC]\s+\S+\s+)*(clone|pull|fetch)\b)"};
  static const LazyRE2 kPin = {
      R"re(\s(checkout|switch|reset|--branch|-b|--revision)[\s=]+(-\S+\s+)*["']?(tags/)?)re"
      R"re(([0-9a-f]{7,64}|v?\d+(\.\d+)+([-.]?(a|b|rc|post)\d+)?)([\s"';&)]|$))re"};
  std::string code(text);
  RE2::GlobalReplace(&code, *kComment, "");
  std::string url;
  for (std::string_view rest = code; RE2::FindAndConsume(&rest, *kUrl, &url);) {
    if (!RE2::PartialMatch(url, *kPinnedUrl)) return true;
  }
  const auto count = [&](const RE2& pattern) {
    int matches = 0;
    for (std::string_view rest = code; RE2::FindAndConsume(&rest, pattern);) ++matches;
    return matches;
  };
  return count(*kArchiveOfBranch) > 0 || count(*kClone) > count(*kPin);
}

}  // namespace muster
