#include <gtest/gtest.h>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {
namespace {

TEST(Plan, SurvivesEncodingButNotTruncation) {
  const Plan plan = {60'000,      2,
                     "/w",        {"sh", "", "a\nb"},
                     {"A=1"},     {{4, {"RANK=4"}, {0, 2}, {"/g"}}, {5, {}}},
                     {"PATH=/x"}, {"secret"},
                     1024,        "/exec",
                     {"podman"},  {"B=2"},
                     "/log",      "/journal"};
  const std::string bytes = EncodePlan(plan);
  EXPECT_EQ(DecodePlan(bytes), plan);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(DecodePlan(bytes.substr(0, size)));
}

TEST(Plan, NeverLosesItsAccountToTruncation) {
  const Plan plan = {
      .command = {"id"}, .ranks = {{0}}, .account = UnixIds{4'000'000'000, 100, {44, 109}}};
  const std::string bytes = EncodePlan(plan);
  EXPECT_EQ(DecodePlan(bytes), plan);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(DecodePlan(bytes.substr(0, size)));
}

TEST(Plan, NeverLosesItsConfinementToTruncation) {
  const Plan plan = {.command = {"true"},
                     .ranks = {{0}},
                     .confinement = {{Confinement::Way::kUserNamespace,
                                      {"/state"},
                                      {"/state/job"},
                                      {{"/state/job/data", UINT64_MAX}},
                                      true}},
                     .exec_key = "key"};
  const std::string bytes = EncodePlan(plan);
  EXPECT_EQ(DecodePlan(bytes), plan);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(DecodePlan(bytes.substr(0, size)));
  }
}

TEST(Plan, MayHaveAScriptInPlaceOfACommand) {
  const Plan plan = {.ranks = {{0}}, .script = "a\nb", .job_environment = {"A=$B"}};
  EXPECT_EQ(DecodePlan(EncodePlan(plan)), plan);
}

TEST(Journal, NamesWhatWasEndedAsIdle) {
  const Journal journal = ParseJournal("started 1\n" + EndedIdleLine("a\nexit 0 1 0") + "done\n");
  EXPECT_EQ(journal.ended_idle, std::vector<std::string>{"a exit 0 1 0"});
  EXPECT_FALSE(journal.failure);
}

// The text is spelled out because running supervisors of earlier releases write it.
TEST(Journal, BlamesOnlyARankThatFailedBeforeAnySignal) {
  const Journal failed =
      ParseJournal("started 1\nexit 0 0 0\nexit 1 139 11\nsignalled\nexit 2 143 15\nlater\ndone\n");
  EXPECT_EQ(failed.failure, (RankExit{1, 139, 11}));
  EXPECT_TRUE(failed.done);

  const Journal stopped = ParseJournal("started 1\nsignalled\nexit 2 143 15\ndone");
  EXPECT_FALSE(stopped.failure || stopped.done);
  EXPECT_EQ(stopped.signalled_exit_code, 143);
}

TEST(Journal, AShutdownExcusesOnlyTheEndsJustBeforeIt) {
  const auto shut_down_at = [](int64_t time) {
    return ParseJournal("started 1\nat 5000000\nexit 0 1 0\n" + TimeLine(time) + "shut-down\n");
  };
  EXPECT_FALSE(shut_down_at(5'900'000).failure);
  EXPECT_TRUE(shut_down_at(5'900'000).ends.front().was_signalled);
  EXPECT_EQ(shut_down_at(60'000'000).failure, (RankExit{0, 1, 0}));
}

}  // namespace
}  // namespace muster::supervisor
