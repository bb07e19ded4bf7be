#include "agent/diagnosis/root_cause.h"

#include <csignal>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/diagnosis/line_prefixes.h"
#include "common/jobs/root_cause.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

using supervisor::Journal;

constexpr size_t kHeadlineBytes = 500;

struct Suspect {
  std::optional<int> rank;  // Unset for a launcher that names none.
  Journal::End end;         // The code is 0 for one that still runs.
  OutputLines output;
  bool is_short_of_memory = false;
  std::string device_assert;
  std::string failed_command;  // If its shell went on, or would have.
  bool is_launcher = false;
};

struct Candidate {
  enum class Weight { kFailure, kLikelyFailure, kConsequence, kLateConsequence };

  Weight weight;
  int64_t time;
  v1::RootCause cause;
  bool is_oom_kill = false;
  bool has_lost_peer = false;
};

std::string Shortened(std::string_view headline) {
  std::string shown = Printable(headline);
  if (shown.size() <= kHeadlineBytes) return shown;
  return shown.substr(0, ValidUtf8Prefix(shown.substr(0, kHeadlineBytes))) + "...";
}

// A shell passes a crash on as its exit code.
int SignalOf(const supervisor::RankExit& exit) {
  constexpr int kCrashes[] = {SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGSEGV};
  return std::ranges::count(kCrashes, exit.code - 128) > 0 ? exit.code - 128 : exit.signal;
}

class RankAnalysis {
 public:
  RankAnalysis(const Evidence& evidence, const Suspect& suspect)
      : evidence_(evidence),
        suspect_(suspect),
        end_(suspect.end),
        signal_(SignalOf(end_.exit)),
        who_(suspect.rank ? absl::StrCat("rank ", *suspect.rank) : "the command"),
        time_(end_.time) {}

  std::optional<Candidate> Run() {
    if (!end_.was_signalled && end_.exit.code == 0) return std::nullopt;
    // Muster sends no such signal, or had not yet.
    const bool has_crashed = signal_ != 0 && signal_ != SIGTERM && signal_ != SIGABRT &&
                             !(signal_ == SIGKILL && end_.was_killed);
    const bool has_failed = !end_.was_signalled || has_crashed;
    is_sure_ = !end_.was_signalled;
    if (has_crashed && signal_ == SIGKILL) {
      suspect_.is_short_of_memory ? SayMemoryKill() : SayExit("");
    } else if (!TakeTraceback() && !TakeErrorLine()) {
      if (!has_failed) return std::nullopt;
      // The log could not take its error.
      evidence_.journal.log_error == ENOSPC ? Say(kDiskFull, "") : SayExit("");
    }
    if (cause_.output().empty()) cause_.set_output(Excerpt(LastLines(suspect_.output), Keep::kEnd));
    if (suspect_.rank) cause_.set_rank(*suspect_.rank);
    const bool was_ended =
        end_.was_signalled && (end_.was_killed || end_.exit.code == 128 + SIGTERM);
    if (!was_ended) cause_.set_exit_code(end_.exit.code);
    using enum Candidate::Weight;
    if (KindOf(cause_) == CauseKind::kPeerLost) {
      return Candidate{end_.was_signalled ? kLateConsequence : kConsequence, time_, cause_,
                       /*is_oom_kill=*/false, has_lost_peer_};
    }
    return Candidate{is_sure_ ? kFailure : kLikelyFailure, time_, cause_, is_oom_kill_};
  }

 private:
  // As opposed to one that it printed and survived.
  bool IsFatal(const Traceback& traceback) const {
    if (traceback.is_uncaught) return true;
    if (end_.was_signalled) {
      const int64_t age = evidence_.journal.signalled_time - traceback.time;
      return age < 0 ? end_.exit.code != 0 : traceback.is_last && age < 10 * kSecond;
    }
    // Python exits with 1, though loggers may first spend a while on their uploads.
    const int64_t age = end_.time - traceback.time;
    if (end_.exit.code != 1) return traceback.is_last && age < 2 * kSecond;
    return age < (traceback.is_last ? 60 : 15) * kSecond;
  }

  bool TakeTraceback() {
    const std::optional<Traceback> traceback = LastTraceback(suspect_.output);
    if (!traceback) return false;
    if (!IsFatal(*traceback)) {
      survived_until_ = traceback->time + kSecond;
      return false;
    }
    // Cleaning up after an error may meet a lost connection or a stop, and the reverse.
    const LoggedError* chosen = nullptr;
    std::string text;
    bool is_settled = false;
    for (const LoggedError& error : traceback->chain) {
      text += error.text;
      if (is_settled || (end_.was_signalled && IsStopRequest(error))) continue;
      const KnownError* known = Recognize(error, setting());
      const bool is_lost_peer = known != nullptr && known->kind == CauseKind::kPeerLost;
      if (chosen != nullptr && (is_lost_peer || IsUnfinishedSave(error))) continue;
      chosen = &error;
      is_settled = known != nullptr;
    }
    survived_until_ = INT64_MAX;
    if (chosen == nullptr) return false;
    time_ = traceback->time;
    is_sure_ |= traceback->is_uncaught && time_ < evidence_.journal.signalled_time;
    cause_.set_output(Excerpt(text, Keep::kEnd));
    if (!SayIfKnown(*chosen)) {
      cause_.set_kind(Name(CauseKind::kException));
      cause_.set_message(absl::StrCat(who_, " raised ", Shortened(chosen->headline)));
    }
    return true;
  }

  bool TakeErrorLine() {
    const bool chose_its_end = end_.exit.code > 0 && (end_.exit.code < 128 || signal_ == SIGABRT);
    if (end_.was_signalled && !chose_its_end) return false;
    const std::optional<LoggedError> error =
        LastErrorLine(suspect_.output, std::max(survived_until_, end_.time - 10 * kSecond));
    if (!error) {
      // Such as a shell's "echo: write error: No space left on device".
      if (suspect_.output.empty() || survived_until_ == INT64_MAX) return false;
      const OutputLine& last = suspect_.output.back();
      return last.time > std::max(survived_until_, end_.time - 2 * kSecond) &&
             SayIfKnown({last.text, last.text, last.text});
    }
    cause_.set_output(Excerpt(error->text, Keep::kEnd));
    if (!SayIfKnown(*error)) SayExit(error->headline);
    return true;
  }

  bool SayIfKnown(const LoggedError& error) {
    const auto says = [&](std::string_view sign) {
      return absl::StrContains(error.headline, sign);
    };
    // A data loader or torch.multiprocessing, of its child.
    if (suspect_.is_short_of_memory &&
        (says("killed by signal: Killed") || says("exited unexpectedly") || says("SIGKILL"))) {
      SayMemoryKill();
      return true;
    }
    const KnownError* known = Recognize(error, setting());
    const bool says_more = known == &kDeviceAssert && !suspect_.device_assert.empty();
    if (known != nullptr) Say(*known, says_more ? suspect_.device_assert : error.headline);
    return known != nullptr;
  }

  void Say(const KnownError& known, std::string_view headline) {
    has_lost_peer_ = &known == &kLostConnection;
    cause_.set_kind(Name(known.kind));
    cause_.set_message(absl::StrCat(who_, " ", known.what,
                                    known.needs_headline ? ": " + Shortened(headline) : ""));
    cause_.set_next_step(known.next_step);
  }

  void SayMemoryKill() {
    is_oom_kill_ = true;
    Say(kHostMemory, "");
    absl::StrAppend(cause_.mutable_message(), ", and the kernel killed it");
    if (evidence_.memory_limit_bytes == 0) return;
    absl::StrAppend(cause_.mutable_message(), "; its limit is ",
                    FormatBytes(evidence_.memory_limit_bytes));
  }

  void SayExit(std::string_view headline) {
    cause_.set_kind(Name(signal_ == 0 ? CauseKind::kExit : CauseKind::kSignal));
    cause_.set_message(absl::StrCat(who_, " ", DescribeExit(end_.exit.code, signal_),
                                    headline.empty() ? "" : ": ", Shortened(headline)));
    if (signal_ == 0 && headline.empty() && !suspect_.failed_command.empty()) {
      absl::StrAppend(cause_.mutable_message(), " from `", Shortened(suspect_.failed_command), "`");
      cause_.set_next_step("if that command may fail, put `|| true` after it");
    } else if (signal_ == SIGKILL) {
      cause_.set_next_step("Muster did not send it; the node's system log may say what did");
    } else if (signal_ == SIGSEGV || signal_ == SIGBUS || signal_ == SIGILL) {
      cause_.set_next_step(
          "native code crashed; `--env PYTHONFAULTHANDLER=1` shows where Python was at the time");
    }
  }

  ErrorSetting setting() const {
    return {evidence_.has_peers, evidence_.has_gpus, !suspect_.device_assert.empty()};
  }

  const Evidence& evidence_;
  const Suspect& suspect_;
  const Journal::End& end_;
  const int signal_;
  const std::string who_;
  int64_t time_;
  int64_t survived_until_ = 0;  // Errors printed before then are not what ended it.
  bool is_sure_ = false;
  bool is_oom_kill_ = false;
  bool has_lost_peer_ = false;
  v1::RootCause cause_;
};

Suspect SuspectFor(const Evidence& evidence, int rank) {
  Suspect suspect = {.rank = rank,
                     .end = {.exit = {rank}, .time = INT64_MAX, .was_signalled = true},
                     .is_short_of_memory = evidence.short_of_memory.contains(rank)};
  for (const Journal::End& end : evidence.journal.ends) {
    if (end.exit.rank == rank) suspect.end = end;
  }
  if (const auto output = evidence.output.find(rank); output != evidence.output.end()) {
    suspect.output = WithoutLaunchersPrefixes(output->second, evidence.first_rank);
  }
  // What it printed after that failure has no bearing on it.
  if (const auto note = FindFailureNote(suspect.output, suspect.end.exit.code)) {
    suspect.failed_command = note->command;
    suspect.end.time = suspect.output[note->line].time;
    suspect.output.resize(note->line);
  }
  suspect.device_assert = DeviceAssertIn(suspect.output);
  return suspect;
}

bool IsBareExit(const Candidate& candidate) {
  return KindOf(candidate.cause) == CauseKind::kExit ||
         KindOf(candidate.cause) == CauseKind::kSignal;
}

const Candidate& FirstOf(const std::vector<Candidate>& candidates) {
  return *std::ranges::min_element(candidates, {},
                                   [](auto& c) { return std::pair(c.weight, c.time); });
}

// Where several processes print into one output, their tracebacks may be mixed line by line.
std::optional<Candidate> Analyze(const Evidence& evidence, Suspect suspect) {
  std::optional<Candidate> whole = RankAnalysis(evidence, suspect).Run();
  std::map<std::string, OutputLines, std::greater<>> by_source;  // The launcher's own come last.
  for (OutputLine& line : suspect.output) by_source[line.source].push_back(std::move(line));
  if (by_source.size() < 2) return whole;
  std::vector<Candidate> candidates;
  for (auto& [source, lines] : by_source) {
    if (!LastTraceback(lines)) continue;
    suspect.output = std::move(lines);
    const std::optional<Candidate> candidate = RankAnalysis(evidence, suspect).Run();
    if (candidate && !IsBareExit(*candidate)) candidates.push_back(*candidate);
  }
  return candidates.empty() ? whole : FirstOf(candidates);
}

// torchrun ends the other ranks as a supervisor does, and says how each one ended.
std::vector<Suspect> SuspectsUnder(Suspect launcher, const Evidence& evidence) {
  LauncherOutput output = SplitLauncherOutput(launcher.output);
  if (evidence.ranks > 1) launcher.rank.reset();
  launcher.output = std::move(output.rest);
  std::vector<Suspect> suspects;
  for (const auto& [rank, code] : output.exits) {
    const bool is_first = suspects.empty();
    Suspect& suspect = suspects.emplace_back(
        Suspect{rank, launcher.end, {}, launcher.is_short_of_memory, launcher.device_assert});
    suspect.end.exit = {rank, code < 0 ? 128 - code : code, std::max(-code, 0)};
    suspect.end.was_signalled |= !is_first;
    suspect.end.was_killed = !is_first;
    if (is_first) suspect.output = launcher.output;
    if (const auto own = output.by_rank.extract(rank)) {
      suspect.output.insert(suspect.output.end(), own.mapped().begin(), own.mapped().end());
    }
  }
  const bool has_named_ranks = !suspects.empty();
  for (auto& [rank, lines] : output.by_rank) {
    suspects.push_back({rank,
                        {.exit = {rank}, .time = INT64_MAX, .was_signalled = true},
                        lines,
                        false,
                        launcher.device_assert});
  }
  launcher.is_launcher = true;
  if (!has_named_ranks) suspects.push_back(std::move(launcher));
  return suspects;
}

}  // namespace

std::optional<Diagnosis> FindRootCause(const Evidence& given) {
  Evidence evidence = given;
  // Those that still run are about to be signalled.
  if (!evidence.journal.signalled) {
    for (const Journal::End& end : evidence.journal.ends)
      evidence.journal.signalled_time = end.time;
  }
  std::vector<Suspect> suspects;
  if (evidence.is_launcher) {
    suspects = SuspectsUnder(SuspectFor(evidence, evidence.first_rank), evidence);
  } else {
    for (int i = 0; i < evidence.ranks; ++i) {
      suspects.push_back(SuspectFor(evidence, evidence.first_rank + i));
    }
  }
  std::vector<Candidate> candidates;
  for (const Suspect& suspect : suspects) {
    std::optional<Candidate> candidate = Analyze(evidence, suspect);
    if (!candidate) continue;
    // A launcher's bare exit says less than any of its ranks.
    if (suspect.is_launcher && (!suspect.rank || suspects.size() > 1) &&
        KindOf(candidate->cause) == CauseKind::kExit) {
      candidate->weight = Candidate::Weight::kLateConsequence;
    }
    candidates.push_back(*std::move(candidate));
  }
  if (candidates.empty()) return std::nullopt;
  const Candidate& first = FirstOf(candidates);
  return Diagnosis{first.cause, first.is_oom_kill, first.has_lost_peer};
}

std::string DescribeExit(int code, int signal) {
  if (signal == 0) return absl::StrCat("exited with code ", code);
  return absl::StrCat("was killed by signal ", signal, " (",
                      signal == SIGKILL ? "SIGKILL" : ::strsignal(signal), ")");
}

v1::RootCause CauseOfNoStart(std::string_view why) {
  const std::string message = absl::StrCat("the ranks could not start: ", why);
  if (!absl::StrContains(why, ::strerror(ENOSPC))) return MakeCause(CauseKind::kStart, message);
  return MakeCause(CauseKind::kDiskFull, message,
                   "free some space on the node, or ask for `resources.disk`");
}

}  // namespace muster
