// What failed ranks wrote, and their supervisor's journal.
#include "agent/diagnosis/root_cause.h"

#include "absl/strings/str_split.h"
#include "common/text/printable.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  ReadOutputTails(AsFile(input));
  const auto [journal, first, second] = Parts<3>(input);
  Evidence evidence = {.journal = supervisor::ParseJournal(journal), .ranks = 2, .has_peers = true};
  for (const auto& [rank, text] : {std::pair(0, first), std::pair(1, second)}) {
    int64_t time = 0;
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      evidence.output[rank].push_back({std::string(line), time += 100'000});
    }
  }
  for (const bool is_launcher : {false, true}) {
    evidence.is_launcher = is_launcher;
    const v1::RootCause cause = FindRootCause(evidence).value_or(Diagnosis()).cause;
    // These go into the API's text fields, and to terminals.
    Expect(IsUtf8(cause.message()) && IsUtf8(cause.output()) && cause.output().size() <= 8192);
    Expect((cause.message() + cause.output()).find('\x1b') == std::string::npos);
    Expect(cause.rank() >= 0);
  }
}

}  // namespace muster::fuzz
