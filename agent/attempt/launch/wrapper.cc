#include "agent/attempt/launch/wrapper.h"

#include "absl/strings/str_cat.h"
#include "common/jobs/command_words.h"
#include "common/jobs/findings.h"
#include "common/jobs/launch.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr int64_t kMaxScriptBytes = 1 << 20;

}  // namespace

std::optional<v1::Finding> FindWrapper(const v1::Assignment& assignment, const fs::path& workdir) {
  const v1::JobSpec& spec = assignment.spec();
  if (!spec.script_findings().default_launch() || LaunchModeOf(spec) != LaunchMode::kPerGpu ||
      finding::LedTo(spec, spec.launch()) || assignment.world_size() == 1) {
    return std::nullopt;
  }
  for (const std::string_view word : WordsOf(spec.command())) {
    std::error_code ignored;
    if (!word.ends_with(".sh") && !word.ends_with(".bash")) continue;
    if (!fs::is_regular_file(workdir / word, ignored)) continue;
    if (!NamesLauncher(ReadFile(workdir / word, kMaxScriptBytes).value_or(""))) continue;
    v1::Finding found;
    found.set_kind(finding::kWrapper);
    found.set_evidence(absl::StrCat(Printable(word), " starts a launcher"));
    return found;
  }
  return std::nullopt;
}

}  // namespace muster
