#include "coordinator/core/jobs/diagnosis.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/jobs/findings.h"
#include "common/jobs/root_cause.h"
#include "common/text/printable.h"
#include "coordinator/core/jobs/checkpoints.h"

namespace muster {
namespace {

constexpr size_t kMaxOutputBytes = 8192;
// The gap between the two keeps a rank near the line from coming and going.
constexpr double kSlowFrom = 1.5;
constexpr double kSlowUntil = 1.25;
constexpr double kLeastLagSeconds = 0.01;

// How unlikely it is that another rank's end brought this about.
int WeightOf(const v1::RootCause& cause) {
  using enum CauseKind;
  constexpr CauseKind kOwn[] = {kSignal, kHostMemory, kGpuMemory, kMissingKernel, kDiskFull};
  if (KindOf(cause) == kPeerLost) return 0;
  if (KindOf(cause) == kNccl) return 1;
  return std::ranges::count(kOwn, KindOf(cause)) > 0 ? 3 : 2;
}

std::string Line(const std::string& text) { return Printable(text.substr(0, 1000)); }

// Its end, from a whole character on.
std::string Tail(const std::string& text) {
  size_t start = text.size() - std::min(text.size(), kMaxOutputBytes);
  while (start < text.size() && ContinuesCharacter(text[start])) ++start;
  return text.substr(start);
}

v1::RootCause Bounded(const v1::RootCause& told, const std::string& node) {
  v1::RootCause cause;
  cause.set_kind(Line(told.kind()));
  cause.set_message(Line(told.message()));
  if (told.has_rank()) cause.set_rank(told.rank());
  cause.set_node(node);
  cause.set_device(Line(told.device()));
  cause.set_output(Tail(told.output()));
  cause.set_next_step(Line(told.next_step()));
  cause.set_exit_code(told.exit_code());
  return cause;
}

std::string NodeOfRank(const AttemptRecord& attempt, int rank) {
  for (const v1::NodeShare& share : attempt.placement().nodes()) {
    if (rank < share.first_rank() + share.ranks()) return share.node();
  }
  return "";
}

v1::RootCause EarlyExit(const AttemptRecord& attempt) {
  v1::RootCause cause = MakeCause(
      CauseKind::kEarlyExit,
      absl::StrCat("rank ", attempt.finished_rank(),
                   " exited with code 0 while the other ranks still needed it"),
      "have every rank take the same number of steps, and reach each collective before it exits");
  cause.set_rank(attempt.finished_rank());
  cause.set_node(NodeOfRank(attempt, attempt.finished_rank()));
  return cause;
}

}  // namespace

bool TakeCause(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report) {
  if (!attempt.has_failure() || attempt.failure().interrupted() || !attempt.stall().empty() ||
      IsUnsuited(attempt) || !report.has_cause() || report.failure().interrupted()) {
    return false;
  }
  const std::string& node = NodeOf(attempt, node_index);
  const v1::RootCause cause = Bounded(report.cause(), node);
  const v1::RootCause& known = attempt.root_cause();
  if (known.node() == node ? known.SerializeAsString() == cause.SerializeAsString()
                           : WeightOf(cause) <= WeightOf(known)) {
    return false;
  }
  // The node's `failure` is of its first rank to end, which need not be this one.
  const bool is_that_failure =
      report.has_failure() && (!cause.has_rank() || (report.failure().has_rank() &&
                                                     report.failure().rank() == cause.rank()));
  v1::Failure& failure = *attempt.mutable_failure();
  failure.set_message(absl::StrCat(
      "on ", node, ", ", is_that_failure ? Line(report.failure().message()) : cause.message()));
  if (is_that_failure || cause.exit_code() != 0) {
    failure.set_exit_code(is_that_failure ? report.failure().exit_code() : cause.exit_code());
  }
  *attempt.mutable_root_cause() = cause;
  return true;
}

std::optional<v1::RootCause> RootCauseOf(const AttemptRecord& attempt) {
  if (!attempt.has_root_cause()) return std::nullopt;
  const bool was_left =
      KindOf(attempt.root_cause()) == CauseKind::kPeerLost && attempt.has_finished_rank();
  return was_left ? EarlyExit(attempt) : attempt.root_cause();
}

void RankWatch::Take(int node_index, const v1::AttemptReport& report) {
  Signs& signs = nodes_[node_index];
  has_new_times_ |=
      !std::ranges::equal(signs.ranks, report.ranks(), {}, &v1::RankReport::work_seconds,
                          &v1::RankReport::work_seconds);
  signs = {report.liveness(), report.stall(), report.ranks(), report.examined()};
  for (const v1::RankReport& rank : report.ranks()) {
    const std::vector<std::string> digests =
        absl::StrSplit(rank.lone_training(), ' ', absl::SkipEmpty());
    for (size_t i = 0; i < digests.size() && !copies_; ++i) {
      const int twin = lone_ranks_.try_emplace(digests[i], rank.rank()).first->second;
      if (twin == rank.rank()) continue;
      copies_.emplace().set_kind(finding::kCopies);
      copies_->set_evidence(
          absl::StrCat("ranks ", std::min(twin, rank.rank()), " and ", std::max(twin, rank.rank()),
                       " each train a model of their own, ",
                       i == 0 ? "since the script neither joins a process group nor reads its RANK"
                              : "and save it to the same file"));
    }
  }
}

std::string RankWatch::Stall(const AttemptRecord& attempt) const {
  std::string stall;
  std::string waiting;
  bool all_wait = true;
  for (int i = 0; i < attempt.parts_size(); ++i) {
    if (Reached(attempt.parts(i), v1::ATTEMPT_PHASE_ENDED)) continue;
    const auto found = nodes_.find(i);
    if (found == nodes_.end() || found->second.liveness == v1::LIVENESS_ALIVE) return "";
    const Signs& signs = found->second;
    if (signs.liveness == v1::LIVENESS_STALLED && stall.empty()) {
      stall = signs.stall.empty() ? "no progress" : Line(signs.stall);
    }
    // A node that has not stalled by itself gives words only while all of its ranks wait.
    all_wait &= !signs.stall.empty();
    if (waiting.empty()) waiting = signs.stall;
  }
  return stall.empty() && all_wait ? Line(waiting) : stall;
}

bool RankWatch::IsExamined(const AttemptRecord& attempt) const {
  return std::ranges::all_of(std::views::iota(0, attempt.parts_size()), [&](int i) {
    const auto signs = nodes_.find(i);
    return Reached(attempt.parts(i), v1::ATTEMPT_PHASE_ENDED) ||
           (signs != nodes_.end() && signs->second.examined);
  });
}

v1::RootCause RankWatch::CauseOfHang(const AttemptRecord& attempt) const {
  const v1::RankReport* worst = nullptr;
  int worst_node = 0;
  int alike = 0;
  for (const auto& [node_index, signs] : nodes_) {
    for (const v1::RankReport& rank : signs.ranks) {
      if (rank.finished() || (worst != nullptr && rank.activity() < worst->activity())) continue;
      if (worst == nullptr || rank.activity() > worst->activity()) {
        worst = &rank;
        worst_node = node_index;
        alike = 0;
      }
      ++alike;
    }
  }
  const v1::RankActivity activity = worst != nullptr ? worst->activity() : v1::RankActivity();
  if (activity < v1::RANK_ACTIVITY_BLOCKED && attempt.has_finished_rank()) {
    v1::RootCause cause = EarlyExit(attempt);
    absl::StrAppend(cause.mutable_message(), ", and they hung: ", attempt.stall());
    return cause;
  }
  v1::RootCause cause = MakeCause(CauseKind::kHang, "",
                                  "`muster fetch` brings back the ranks' stacks; if the job was "
                                  "only quiet, raise its `hang_timeout`");
  if (worst != nullptr) cause.set_output(Tail(worst->stack()));
  const int ranks = attempt.placement().world_size();
  const bool stands_out = activity > v1::RANK_ACTIVITY_ELSEWHERE || ranks == 1 ||
                          (activity == v1::RANK_ACTIVITY_ELSEWHERE && alike < ranks);
  if (worst == nullptr || !stands_out) {
    cause.set_message(absl::StrCat(
        "the job hung: ", attempt.stall(),
        activity == v1::RANK_ACTIVITY_WAITING ? ", and its ranks all wait in a collective" : ""));
    return cause;
  }
  cause.set_rank(worst->rank());
  cause.set_node(NodeOf(attempt, worst_node));
  cause.set_device(Line(worst->device()));
  cause.set_message(absl::StrCat(
      "rank ", worst->rank(), alike > 1 ? absl::StrCat(" and ", alike - 1, " more") : "", " hung",
      activity == v1::RANK_ACTIVITY_STOPPED   ? ", stopped by a signal"
      : activity == v1::RANK_ACTIVITY_BLOCKED ? ", stuck in the kernel"
                                              : "",
      ": ", attempt.stall()));
  return cause;
}

bool RankWatch::UpdateStraggler(AttemptRecord& attempt) {
  if (!std::exchange(has_new_times_, false)) return false;
  std::vector<std::pair<double, int>> times;
  for (const auto& [node_index, signs] : nodes_) {
    for (const v1::RankReport& rank : signs.ranks) {
      if (rank.work_seconds() > 0) times.emplace_back(rank.work_seconds(), rank.rank());
    }
  }
  if (times.size() < 2) return false;
  std::ranges::sort(times);
  const auto [slowest, rank] = times.back();
  const double usual = times[(times.size() - 1) / 2].first;
  const bool is_known = attempt.has_straggler() && attempt.straggler().rank() == rank;
  if (slowest < usual * (is_known ? kSlowUntil : kSlowFrom) || slowest - usual < kLeastLagSeconds) {
    const bool had_one = attempt.has_straggler();
    attempt.clear_straggler();
    return had_one;
  }
  v1::Straggler& straggler = *attempt.mutable_straggler();
  straggler.set_rank(rank);
  straggler.set_node(NodeOfRank(attempt, rank));
  straggler.set_slowdown(slowest / usual);
  if (std::ranges::count(attempt.slow_ranks(), rank) == 0 &&
      AddWarning(
          attempt,
          absl::StrFormat("rank %d on %s is slow: its steps take %.1f times as long as the others'",
                          rank, straggler.node(), straggler.slowdown()))) {
    attempt.add_slow_ranks(rank);
  }
  return !is_known;
}

}  // namespace muster
