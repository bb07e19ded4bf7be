#include "coordinator/views/views.h"

#include <gmock/gmock.h>

#include "absl/strings/str_join.h"
#include "common/jobs/explanation.h"
#include "coordinator/views/narrator.h"
#include "coordinator/views/phrases.h"
#include "google/protobuf/text_format.h"

namespace muster::views {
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

std::string TextOf(const v1::Printout& printout) {
  std::string text;
  for (const v1::Span& span : printout.spans()) text += span.text();
  return text;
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
  EXPECT_THAT(TextOf(Why(response, {}, absl::FromUnixSeconds(100))),
              ContainsRegex("is busy\nreason: too few are free\nplace in line: 3,.*\n"
                            "estimated start: in 1h05m, at 19.*\nhint: ask for 1\n$"));
}

TEST(Plan, NamesWhomItWouldPreempt) {
  const auto plan = From<v1::PlanJobResponse>(R"(
      explanation {wait: "evicting" reason: "others must save" preempted_job_ids: ["j-1", "j-2"]
                   estimated_start {}}
      placement {precision: "bf16"})");
  EXPECT_THAT(TextOf(Plan(plan, {}, absl::UnixEpoch())),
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
  EXPECT_THAT(TextOf(JobStatus(FailedJob(1, "exception"), {}, absl::UnixEpoch())),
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
  const std::string status = TextOf(JobStatus(job, {}, absl::UnixEpoch()));
  for (const char* line :
       {"elastic +4 to 16 GPUs; it has 6\n", "time limit +2h00m\n", "goodput +75.0%: 1m30s useful",
        "attempts 1-90 +30 failed, 60 preempted\nattempt 91 ", "rank 5 on b is slow: .* 2.0 times",
        "event 4\n[.]+ +80 more[^\n]*\n[^\n]*event 85\n", "event 100\n$"}) {
    EXPECT_THAT(status, ContainsRegex(line));
  }
}

// Each look has a new narrator, as after a reconnection.
class NarratorTest : public testing::Test {
 protected:
  template <typename Subject>
  std::string TellOf(const Subject& subject) {
    const v1::FollowJobResponse news = Narrator(bookmark_).Tell(subject, now_);
    if (news.has_bookmark()) bookmark_ = news.bookmark();
    return news.remarks().empty() ? "" : absl::StrJoin(news.remarks(), "\n") + "\n";
  }
  std::string Tell(const std::string& job) { return TellOf(From<v1::Job>(job)); }

  v1::Bookmark bookmark_;
  absl::Time now_ = absl::FromUnixSeconds(1000);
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
    EXPECT_EQ(Tell(running), "attempt 1 goes on: its nodes are back\n");
    EXPECT_EQ(Tell(running), "");
  }
}

TEST_F(NarratorTest, CountsOnlyFailuresAsRestarts) {
  EXPECT_THAT(Tell(R"(state: "running" spec {restarts: 3} checkpoint: "step-5"
                      attempts {number: 1 outcome: "preempted" reason: "preempted for job j-2"}
                      attempts {number: 2 outcome: "overflowed" reason: "fp16 overflowed"}
                      attempts {number: 3 outcome: "failed" reason: "code 1"}
                      attempts {number: 4} timeline {attempt: 3 kind: "checkpoint"})"),
              AllOf(HasSubstr("attempt 1 ended: preempted for job j-2; that costs no restart\n"),
                    HasSubstr("attempt 2 ended: fp16 overflowed;"),
                    HasSubstr("attempt 3 failed: code 1; restart 1 of 3 follows\n"),
                    Not(HasSubstr("step-5\nattempt")), EndsWith(", from checkpoint step-5\n")));
}

TEST_F(NarratorTest, DoesNotCountDownAloud) {
  EXPECT_THAT(Tell("state: 'pending' state_reason: 'it falls back in 9m59s'"), HasSubstr("9m59s"));
  EXPECT_EQ(Tell("state: 'pending' state_reason: 'it falls back in 9m58s'"), "");
  EXPECT_THAT(Tell("state: 'pending' state_reason: 'its queue is full'"), HasSubstr("full"));
}

TEST_F(NarratorTest, RepeatsAWaitWithNewFiguresAfterAWhile) {
  Tell("state: 'pending' state_reason: 'it falls back in 9m59s'");
  now_ += absl::Minutes(5);
  EXPECT_THAT(Tell("state: 'pending' state_reason: 'it falls back in 4m59s'"), HasSubstr("4m59s"));
}

TEST_F(NarratorTest, LeavesWhyAJobIsEndingToItsEnd) {
  EXPECT_EQ(Tell("state: 'running' state_reason: 'fetching the model'"), "fetching the model\n");
  EXPECT_EQ(Tell("state: 'running' state_reason: 'a rank has failed' ending: true"), "");
}

TEST_F(NarratorTest, SaysEachWarningOnce) {
  EXPECT_THAT(Tell("attempts {number: 1 warnings: 'a'}"), EndsWith("\nwarning: a\n"));
  EXPECT_EQ(Tell("attempts {number: 1 warnings: ['a', 'b']}"), "warning: b\n");
  EXPECT_THAT(Tell(R"(attempts {number: 1 warnings: ["a", "b"] outcome: "moved"}
                      attempts {number: 2 warnings: ["b", "c"]})"),
              AllOf(Not(HasSubstr("warning: b")), EndsWith("\nwarning: c\n")));
}

TEST_F(NarratorTest, CountsASweepsEnds) {
  std::vector jobs = {From<v1::Job>("id: 'j-1' state: 'stopped' sweep {id: 's-1' name: 'g'}"),
                      From<v1::Job>("id: 'j-2' state: 'running'")};
  EXPECT_EQ(TellOf(jobs), "sweep s-1 (g) has 2 jobs\n[1/2] job j-1 () stopped\n");
  EXPECT_EQ(TellOf(jobs), "");
  jobs[1].set_state("failed");
  EXPECT_EQ(TellOf(jobs), "[2/2] job j-2 () failed\n");
}

TEST_F(NarratorTest, TakesABookmarkThatDoesNotFitTheJob) {
  bookmark_ = From<v1::Bookmark>(
      "jobs {key: '' value {started: 9 warnings: -3 ended: -7 interrupted: true}}");
  EXPECT_EQ(Tell("attempts {number: 1 warnings: 'a'}"), "warning: a\n");
}

TEST(Progress, EstimatesFromThePaceThatItHasSeen) {
  Narrator narrator({});
  const auto tell = [&](const std::string& progress, int seconds) {
    return narrator.Tell(From<v1::Job>("state: 'running' " + progress),
                         absl::FromUnixSeconds(seconds));
  };
  EXPECT_FALSE(tell("", 0).has_progress());
  tell("progress {step: 40 total_steps: 100}", 0);  // As after a resume.
  const v1::ProgressLine line =
      tell("progress {step: 50 total_steps: 100 metrics {key: 'loss' value: 2.31}}", 20).progress();
  EXPECT_EQ(line.text(), "step 50/100  loss 2.310  1m40s left");
  EXPECT_EQ(line.fraction(), 0.5);
}

TEST(Status, GoesByTheReadersClock) {
  const auto audience = From<v1::Audience>(
      "time_zone {start: 30 seconds: 19800 name: 'IST'} time_zone {start: 60 seconds: 3600}"
      "time_zone {start: 61}");
  EXPECT_THAT(TextOf(JobStatus(From<v1::Job>("timeline {time {seconds: 60}}"), audience, {})),
              AllOf(HasSubstr("1970-01-01 05:30:00 IST\n"), HasSubstr("\n01-01 01:01:00.0 ")));
}

TEST(JobTable, HasColumnsForQueuesAndUsersOnlyWhereTheyTellSomething) {
  const auto heading = [](const std::vector<std::string>& jobs) {
    JobTable table;
    for (const std::string& job : jobs) table.Add(From<v1::Job>(job), {});
    return TextOf(std::move(table).Finish());
  };
  EXPECT_THAT(heading({}), EndsWith("TIME  DETAIL\n"));
  EXPECT_THAT(heading({"owner: 'a'", "owner: 'a'"}), HasSubstr("TIME  DETAIL\n"));
  EXPECT_THAT(heading({"owner: 'a'", "owner: 'b'"}), HasSubstr("TIME  USER  DETAIL\n"));
  EXPECT_THAT(heading({"spec {queue: 'q'}"}), HasSubstr("TIME  QUEUE  DETAIL\n"));
}

}  // namespace
}  // namespace muster::views
