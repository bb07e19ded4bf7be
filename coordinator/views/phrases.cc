#include "coordinator/views/phrases.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/jobs/launch.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::views {
namespace {

constexpr int kNodesNamed = 4;
constexpr int kMostUtcOffsets = 100;
constexpr int kJobsNamed = 8;

std::string HardwareOf(const v1::NodeShare& share) {
  return share.device_ids().empty() ? Count(share.ranks(), "CPU rank") : share.hardware();
}

// What a terminal would have left of the line, without its colours.
std::string PlainLine(std::string_view line) {
  line = absl::StripTrailingAsciiWhitespace(line);
  line.remove_prefix(line.rfind('\r') + 1);  // npos + 1 is 0.
  std::string text;
  for (size_t start = 0; (start = line.find("\033[")) != std::string_view::npos;) {
    text += line.substr(0, start);
    const size_t last = line.find_first_not_of("0123456789;?", start + 2);
    line = last == std::string_view::npos ? "" : line.substr(last + 1);
  }
  text += line;
  return Printable(absl::StrReplaceAll(text, {{"\t", "    "}}));
}

std::string WhereOf(const v1::RootCause& cause) {
  std::vector<std::string> parts;
  if (cause.has_rank()) parts.push_back(absl::StrCat("rank ", cause.rank()));
  if (!cause.node().empty()) parts.push_back("node " + cause.node());
  if (!cause.device().empty()) parts.push_back(cause.device());
  return absl::StrJoin(parts, ", ");
}

bool IsOneProcess(const v1::Job& job) {
  return LaunchModeOf(job.spec()) == LaunchMode::kSingle ||
         (!job.attempts().empty() && job.attempts().rbegin()->placement().world_size() == 1);
}

}  // namespace

std::string TimeFor(const v1::Audience& audience, const google::protobuf::Timestamp& time,
                    std::string_view format) {
  const v1::UtcOffset* offset = &v1::UtcOffset::default_instance();
  for (int i = 0; i < std::min(audience.time_zone_size(), kMostUtcOffsets); ++i) {
    if (i == 0 || audience.time_zone(i).start() <= time.seconds()) offset = &audience.time_zone(i);
  }
  const bool names_zone = absl::ConsumeSuffix(&format, "%Z");
  const absl::Time shifted = FromProto(time) + absl::Seconds(offset->seconds());
  const std::string text = absl::FormatTime(format, shifted, absl::UTCTimeZone());
  return names_zone ? text + (audience.time_zone().empty() ? "UTC" : offset->name()) : text;
}

std::string RunTime(const v1::Job& job, absl::Time now) {
  absl::Duration total;
  for (const v1::Attempt& attempt : job.attempts()) {
    const absl::Time end = attempt.has_end_time() ? FromProto(attempt.end_time()) : now;
    total += std::max(end - FromProto(attempt.start_time()), absl::ZeroDuration());
  }
  return job.attempts().empty() ? "" : FormatElapsed(total);
}

std::string StepOf(const v1::Progress& progress) {
  if (progress.total_steps() > 0) return absl::StrCat(progress.step(), "/", progress.total_steps());
  return progress.step() > 0 ? absl::StrCat(progress.step()) : "";
}

Cell PrecisionOf(const v1::Job& job) {
  const std::string& observed = job.progress().precision();
  if (job.precision().empty()) return {};
  const std::string assigned = job.precision() + " assigned";
  if (observed.empty()) return {assigned};
  if (observed == job.precision()) return {absl::StrCat(assigned, ", ", observed, " observed")};
  return {absl::StrCat(assigned, ", but ", observed, " observed"), v1::STYLE_WARNING};
}

std::string SomeJobs(const google::protobuf::RepeatedPtrField<std::string>& ids) {
  const int named = std::min(ids.size(), kJobsNamed);
  std::string text = absl::StrJoin(ids.begin(), ids.begin() + named, ", ");
  if (named < ids.size()) absl::StrAppend(&text, " and ", ids.size() - named, " more");
  return text;
}

std::string SomeNodes(const v1::Placement& placement,
                      absl::FunctionRef<std::string(const v1::NodeShare&)> describe) {
  std::vector<std::string> parts;
  for (const v1::NodeShare& share : placement.nodes() | std::views::take(kNodesNamed)) {
    parts.push_back(describe(share));
  }
  if (const int rest = placement.nodes_size() - kNodesNamed; rest > 0) {
    parts.push_back(absl::StrCat("and ", rest, " more"));
  }
  return absl::StrJoin(parts, ", ");
}

std::string SweepTitle(const v1::SweepMembership& sweep) {
  return absl::StrCat("sweep ", sweep.id(), " (", sweep.name(), ")");
}

std::string DescribeValues(const v1::SweepMembership& sweep) {
  const std::map<std::string, std::string> sorted(sweep.values().begin(), sweep.values().end());
  return Printable(absl::StrJoin(sorted, ", ", absl::PairFormatter("=")));
}

std::string DescribeSweep(const std::vector<v1::Job>& jobs) {
  std::vector<std::string> counts;
  for (const std::string_view state : kApiWords<JobState>) {
    const int64_t count = std::ranges::count(jobs, state, &v1::Job::state);
    if (count > 0) counts.push_back(absl::StrCat(count, " ", state));
  }
  return absl::StrCat(SweepTitle(jobs.front().sweep()), ": ", absl::StrJoin(counts, ", "));
}

std::string DescribePlacement(const v1::Placement& placement) {
  return absl::StrCat("in ", placement.precision(), " (", placement.precision_reason(),
                      "): ", SomeNodes(placement, [](const v1::NodeShare& share) {
                        return HardwareOf(share) + " on " +
                               NodeName(share.node(), share.simulated());
                      }));
}

std::string DescribeEnding(const v1::Job& job) {
  std::string text = absl::StrCat(Title(job), " ", job.state());
  if (!job.attempts().empty()) text += " after " + RunTime(job, FromProto(job.end_time()));
  if (!job.state_reason().empty()) text += ": " + job.state_reason();
  if (!job.delivered_to().empty()) text += "; its results are in " + job.delivered_to();
  return text;
}

std::string DescribeRootCause(const v1::Job& job, bool was_streamed) {
  if (!job.has_root_cause()) return "";
  const v1::RootCause& cause = job.root_cause();
  std::string text = "root cause: " + Printable(cause.message());
  if (const std::string where = WhereOf(cause); !where.empty()) {
    text += "\n  where: " + Printable(where);
  }
  // A hung rank's stack is no part of what it printed.
  if (!was_streamed || !IsOneProcess(job) || KindOf(cause) == CauseKind::kHang) {
    for (const std::string_view line :
         absl::StrSplit(cause.output(), '\n', absl::SkipWhitespace())) {
      text += "\n  | " + PlainLine(line);
    }
  }
  if (!cause.next_step().empty()) text += "\n  next step: " + Printable(cause.next_step());
  return text;
}

std::string FurtherCause(const v1::Attempt& attempt) {
  const v1::RootCause& cause = attempt.root_cause();
  const bool is_said =
      KindOf(cause) == CauseKind::kSignal || absl::StrContains(attempt.reason(), cause.message());
  return OutcomeOf(attempt) != AttemptOutcome::kFailed || is_said ? "" : cause.message();
}

}  // namespace muster::views
