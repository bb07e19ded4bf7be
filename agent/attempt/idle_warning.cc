#include "agent/attempt/idle_warning.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/text/printable.h"

namespace muster {

std::string WarningAboutIdle(const supervisor::Journal& journal) {
  constexpr size_t kMostNames = 5;
  std::vector<std::string> names;
  for (const std::string& command : journal.ended_idle) {
    if (names.size() == kMostNames) {
      names.emplace_back("others");
      break;
    }
    names.push_back("`" + Printable(command) + "`");
  }
  return absl::StrCat(
      "ended what the command had left idle in the background: ", absl::StrJoin(names, ", "),
      "; if the job should wait for that, end its command with `wait`");
}

}  // namespace muster
