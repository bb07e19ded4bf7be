#include "common/text/words.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster {
namespace {

// Insertions, deletions, substitutions and swaps of neighbours each count as one edit.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string Count(int64_t number, std::string_view noun) {
  return absl::StrCat(number, " ", noun, number == 1 ? "" : "s");
}

std::string Alternatives(const std::vector<std::string_view>& words) {
  if (words.size() < 2) return absl::StrJoin(words, "");
  return absl::StrCat(absl::StrJoin(words.begin(), words.end() - 1, ", "), " or ", words.back());
}

std::string_view Nearest(std::string_view word, const std::vector<std::string_view>& candidates) {
  const std::string folded = absl::AsciiStrToLower(word.substr(0, 64));
  return *std::ranges::min_element(candidates, {}, [&](std::string_view candidate) {
    // An abbreviation or an extension is nearer than its length suggests.
    const bool overlaps =
        folded.size() >= 3 && (candidate.starts_with(folded) || folded.starts_with(candidate));
    const size_t distance = EditDistance(folded, candidate);
    return std::pair(overlaps ? std::min<size_t>(distance, 2) : distance, distance);
  });
}

}  // namespace muster
