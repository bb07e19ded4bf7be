#include "cli/views/failure_views.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/views/table.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr int kFirstEventsShown = 4;
constexpr int kLastEventsShown = 16;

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
  return job.spec().launch() == "single" ||
         (!job.attempts().empty() && job.attempts().rbegin()->placement().world_size() == 1);
}

}  // namespace

std::string DescribeRootCause(const v1::Job& job, bool was_streamed) {
  if (!job.has_root_cause()) return "";
  const v1::RootCause& cause = job.root_cause();
  std::string text = "root cause: " + Printable(cause.message());
  if (const std::string where = WhereOf(cause); !where.empty()) {
    text += "\n  where: " + Printable(where);
  }
  // A hung rank's stack is no part of what it printed.
  if (!was_streamed || !IsOneProcess(job) || cause.kind() == "hang") {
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
      cause.kind() == "signal" || absl::StrContains(attempt.reason(), cause.message());
  return attempt.outcome() != "failed" || is_said ? "" : cause.message();
}

std::string DescribeStraggler(const v1::Straggler& straggler) {
  return absl::StrFormat("rank %d on %s is slow: its steps take %.1f times the others'",
                         straggler.rank(), straggler.node(), straggler.slowdown());
}

std::string FormatTimeline(const v1::Job& job) {
  std::vector<Row> rows = {Heading({"TIME", "ATTEMPT", "EVENT"})};
  const int left_out = job.timeline_size() - kFirstEventsShown - kLastEventsShown;
  for (int i = 0; i < job.timeline_size(); ++i) {
    if (i == kFirstEventsShown && left_out > 1) {
      rows.push_back({{"..."}, {}, {absl::StrCat(left_out, " more, which `-o json` lists")}});
      i += left_out;
    }
    const v1::TimelineEvent& event = job.timeline(i);
    rows.push_back(
        {{absl::FormatTime("%m-%d %H:%M:%E1S", FromProto(event.time()), absl::LocalTimeZone())},
         {event.attempt() > 0 ? absl::StrCat(event.attempt()) : "-"},
         {event.description()}});
  }
  return FormatTable(rows);
}

}  // namespace muster::cli
