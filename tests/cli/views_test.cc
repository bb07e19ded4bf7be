#include "cli/views/views.h"

#include <gmock/gmock.h>

#include "cli/terminal/terminal.h"
#include "cli/views/failure_views.h"
#include "cli/views/moment.h"
#include "cli/views/narrator.h"
#include "cli/views/sharing_views.h"
#include "common/jobs/explanation.h"
#include "common/rpc/errors.h"
#include "google/protobuf/text_format.h"

namespace muster::cli {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

template <typename Message>
Message From(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

const std::string kBusyCards = R"(
    summary: "it needs 2 GPUs" hint: "ask for 1"
    obstacles {hardware: "T4" gpus: 2 nodes: 1 cause: "busy" reason: "is busy"})";

TEST(Explanation, LeadsWithTheReasonUnlessDevicesAreLacking) {
  auto why = From<v1::Explanation>(kBusyCards);
  const std::string refusal = "it needs 2 GPUs\n  2 GPUs on 1 node   T4  is busy\nhint: ask for 1";
  why.set_reason("the queue is full");
  for (const char* wait : {"busy", "hardware"}) {
    why.set_wait(wait);
    EXPECT_EQ(FormatExplanation(why), refusal);
    EXPECT_EQ(SummarizeExplanation(why), "it needs 2 GPUs; T4 is busy (2 GPUs)");
  }
  why.set_wait("quota");
  EXPECT_EQ(FormatExplanation(why), "the queue is full\n" + refusal);
  EXPECT_EQ(SummarizeExplanation(why), "the queue is full");
}

TEST(Why, GivesThePlaceAndTheEstimateBeforeTheHint) {
  const auto response = From<v1::ExplainJobResponse>(
      R"(job {state: "pending"} explanation {wait: "busy" reason: "too few are free" place: 3
         estimated_start {seconds: 4000} )" +
      kBusyCards + "}");
  EXPECT_THAT(FormatWhy(response, absl::FromUnixSeconds(100)),
              ContainsRegex("is busy\nreason: too few are free\nplace in line: 3,.*\n"
                            "estimated start: in 1h05m, at 19.*\nhint: ask for 1\n$"));
}

TEST(Plan, NamesWhomItWouldPreempt) {
  const auto plan = From<v1::PlanJobResponse>(R"(
      explanation {wait: "evicting" reason: "others must save" preempted_job_ids: ["j-1", "j-2"]
                   estimated_start {}}
      placement {precision: "bf16"})");
  EXPECT_THAT(FormatPlan(plan, absl::UnixEpoch()),
              StartsWith("It would wait: others must save\npreempts: j-1, j-2\nestimated start: "
                         "once those jobs have saved\nIt would then start in bf16"));
}

v1::Job FailedJob(int ranks, const std::string& kind) {
  auto job = From<v1::Job>(R"job(
      root_cause {message: "rank 0 broke" rank: 0 node: "a" device: "GPU 1 (T4)" next_step: "mend it"
                  output: "1%\r2%\r\n\n\tFile \033[1;31mx.py\033[0m\n\033]0;title\a\n"})job");
  job.mutable_root_cause()->set_kind(kind);
  job.add_attempts()->mutable_placement()->set_world_size(ranks);
  return job;
}

TEST(RootCause, LeadsTheStatusAndCannotSteerATerminal) {
  EXPECT_THAT(FormatStatus(FailedJob(1, "exception"), absl::UnixEpoch()),
              StartsWith("root cause: rank 0 broke\n"
                         "  where: rank 0, node a, GPU 1 (T4)\n"
                         "  | 2%\n"
                         "  |     File x.py\n"
                         "  | \\x1b]0;title\\x07\n"
                         "  next step: mend it\n\n"));
}

TEST(RootCause, DoesNotRepeatWhatALoneRankHasStreamed) {
  const auto after_streaming = [](int ranks, const std::string& kind) {
    return DescribeRootCause(FailedJob(ranks, kind), /*was_streamed=*/true);
  };
  EXPECT_THAT(after_streaming(1, "exception"), AllOf(Not(HasSubstr("x.py")), EndsWith("mend it")));
  EXPECT_THAT(after_streaming(2, "exception"), HasSubstr("x.py"));
  EXPECT_THAT(after_streaming(1, "hang"), HasSubstr("x.py"));
}

TEST(Status, StaysShortAfterManyAttempts) {
  auto job = From<v1::Job>(R"(
      state: "running" spec {resources {gpus: 16 min_gpus: 4} time_limit {seconds: 7200}}
      goodput {useful_rank_seconds: 90 allocated_rank_seconds: 120 ratio: 0.75})");
  for (int number = 1; number <= 100; ++number) {
    v1::Attempt& attempt = *job.add_attempts();
    attempt.set_number(number);
    attempt.set_outcome(number % 3 == 0 ? "failed" : "preempted");
    attempt.mutable_placement()->set_world_size(6);
    job.add_timeline()->set_description(absl::StrCat("event ", number));
  }
  *job.mutable_attempts(99)->mutable_straggler() =
      From<v1::Straggler>("rank: 5 node: 'b' slowdown: 2");
  const std::string status = FormatStatus(job, absl::UnixEpoch());
  for (const char* line :
       {"elastic +4 to 16 GPUs; it has 6\n", "time limit +2h00m\n", "goodput +75.0%: 1m30s useful",
        "attempts 1-90 +30 failed, 60 preempted\nattempt 91 ", "rank 5 on b is slow: .* 2.0 times",
        "event 4\n[.]+ +80 more[^\n]*\n[^\n]*event 85\n", "event 100\n$"}) {
    EXPECT_THAT(status, ContainsRegex(line));
  }
}

class NarratorTest : public testing::Test {
 protected:
  std::string Tell(const std::string& job) {
    testing::internal::CaptureStderr();
    narrator_.Tell(From<v1::Job>(job));
    return testing::internal::GetCapturedStderr();
  }

  Display display_;
  Narrator narrator_{display_};
};

TEST_F(NarratorTest, TellsOfAnAttemptThatIsTakenBack) {
  const std::string running = "state: 'running' attempts {number: 1}";
  const std::string lost = R"(state: "pending" state_reason: "no node is left"
                              attempts {number: 1 outcome: "interrupted" reason: "a was lost"})";
  Tell(running);
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(Tell(lost), AllOf(HasSubstr("attempt 1 was interrupted: a was lost"),
                                  HasSubstr("is waiting: no node is left")));
    EXPECT_EQ(Tell(lost), "");
    EXPECT_EQ(Tell(running), "muster: attempt 1 goes on: its nodes are back\n");
    EXPECT_EQ(Tell(running), "");
  }
}

TEST_F(NarratorTest, CountsOnlyFailuresAsRestarts) {
  EXPECT_THAT(Tell(R"(state: "running" spec {restarts: 3} checkpoint: "step-5"
                      attempts {number: 1 outcome: "preempted" reason: "it gave way"}
                      attempts {number: 2 outcome: "overflowed" reason: "fp16 overflowed"}
                      attempts {number: 3 outcome: "failed" reason: "code 1"}
                      attempts {number: 4} timeline {attempt: 3 kind: "checkpoint"})"),
              AllOf(HasSubstr("attempt 1 was preempted: it gave way; that costs no restart\n"),
                    HasSubstr("attempt 2 ended: fp16 overflowed;"),
                    HasSubstr("attempt 3 failed: code 1; restart 1 of 3 follows\n"),
                    Not(HasSubstr("step-5\nmuster")), EndsWith(", from checkpoint step-5\n")));
}

TEST_F(NarratorTest, DoesNotCountDownAloud) {
  EXPECT_THAT(Tell("state: 'pending' state_reason: 'it falls back in 9m59s'"), HasSubstr("9m59s"));
  EXPECT_EQ(Tell("state: 'pending' state_reason: 'it falls back in 9m58s'"), "");
  EXPECT_THAT(Tell("state: 'pending' state_reason: 'its queue is full'"), HasSubstr("full"));
}

TEST(Usage, KeepsUsersTextAsTextInCsv) {
  const auto usage = From<v1::GetUsageResponse>(
      R"(rows {user: "=1+1" model: "a;\"b\"\n" gpu_hours: 0.125 share: 1})");
  EXPECT_EQ(UsageAsCsv(usage, {"model", "user"}),
            "model,user,gpu_hours,share\n\"a;\"\"b\"\"\\x0a\",'=1+1,0.125,1\n");
  const auto shares = From<v1::ListQueuesResponse>(
      "queues {models {model: '+T4'}} users {name: '@a'} pools {hardware: '-x'}");
  EXPECT_THAT(QueuesAsCsv(shares),
              AllOf(HasSubstr(",'+T4,"), HasSubstr(",'@a,"), HasSubstr(",'-x,")));
}

TEST(ParseMoment, TakesAgesAndDates) {
  constexpr int64_t kDay = 86400;
  const absl::Time now = absl::FromUnixSeconds(100 * kDay);
  const std::pair<std::string_view, std::optional<int64_t>> cases[] = {
      {"7d", 93 * kDay},
      {"1000d", 0},
      {"1970-02", 31 * kDay - 3600},
      {"1970-01-03", 2 * kDay - 3600},
      {"1970-01-03 02:30", 2 * kDay + 5400},
      {"1970-01-03T00:00:00Z", 2 * kDay},
      {"2025", std::nullopt},
      {"1970-02-30", std::nullopt},
      {"03-01-25", std::nullopt},
      {"infinite-future", std::nullopt},
  };
  for (const auto& [text, seconds] : cases) {
    const std::optional<absl::Time> moment = ParseMoment(text, now, absl::FixedTimeZone(3600));
    EXPECT_EQ(moment ? std::optional(absl::ToUnixSeconds(*moment)) : std::nullopt, seconds) << text;
  }
}

TEST(ExitCodeOf, SaysWhoseDiskIsFull) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(ExitCodeOf(FromGrpc(ToGrpc(ApiError(v1::ERROR_REASON_DISK_FULL, "no room")))), 1);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              StartsWith("error: no room\nhint: the full disk is the coordinator's"));
}

}  // namespace
}  // namespace muster::cli
