// Against plain files laid out as version 2 has them. tests/e2e/test_limits.py meets the kernel.
#include "agent/environment/resources/cgroups.h"

#include <gmock/gmock.h>

#include "tests/scratch_folder.h"

namespace muster {
namespace {

std::string TextOf(const fs::path& file) { return ReadFile(file, 1000).value_or("missing"); }

class CgroupsTest : public testing::Test {
 protected:
  CgroupsTest() {
    mount_.Append("cgroup.controllers", "cpuset cpu io memory\n");
    mount_.Append("cgroup.procs", std::to_string(::getpid()) + "\n");
    assignment_.mutable_share()->set_first_rank(4);
    assignment_.mutable_share()->set_ranks(2);
    assignment_.mutable_spec()->mutable_resources()->set_memory_bytes(1000);
    assignment_.mutable_spec()->mutable_resources()->set_cpus(3);
  }

  CgroupHome Claim(std::string_view membership) {
    RemoveAll(mount_.path() / "membership");
    return ClaimCgroupHome(mount_.path(), mount_.Append("membership", membership));
  }

  ScratchFolder mount_;
  v1::Assignment assignment_;
  supervisor::Plan plan_ = {.ranks = {{4}}};
};

TEST_F(CgroupsTest, TheAgentStepsAsideAndALauncherGetsTheSumOfItsRanks) {
  const CgroupHome home = Claim("0::/\n");
  EXPECT_EQ(TextOf(mount_.path() / "muster-agent/cgroup.procs"), std::to_string(::getpid()));
  EXPECT_EQ(TextOf(mount_.path() / "cgroup.subtree_control"), "+memory+cpu");
  EXPECT_EQ(Claim("0::/muster-agent\n").memory, mount_.path());

  assignment_.mutable_spec()->set_launch("per-node");
  RankCgroups(home, "/attempt", assignment_).Make(plan_);
  ASSERT_EQ(plan_.ranks[0].cgroups.size(), 1);
  const fs::path group = plan_.ranks[0].cgroups[0];
  EXPECT_EQ(TextOf(group / "memory.max"), "2000");
  EXPECT_EQ(TextOf(group / "cpu.max"), "600000 100000");
}

TEST_F(CgroupsTest, NothingIsMadeWhereTheAgentMayNot) {
  RankCgroups(Claim("0::/system.slice/unseen.service\n"), "/attempt", assignment_).Make(plan_);
  EXPECT_TRUE(plan_.ranks[0].cgroups.empty());
  EXPECT_EQ(TextOf(mount_.path() / "cgroup.subtree_control"), "missing");
}

TEST_F(CgroupsTest, AKillThatARankSurvivedIsNotBlamedLater) {
  const RankCgroups groups(Claim("0::/\n"), "/attempt", assignment_);
  groups.Make(plan_);
  mount_.Append(plan_.ranks[0].cgroups[0] + "/memory.events", "oom 1\noom_kill 1\n");
  const supervisor::Journal journal = supervisor::ParseJournal("exit 4 137 9\n");
  const absl::Time start;
  EXPECT_THAT(MemoryKills(groups).Victims(journal, start), testing::ElementsAre(4));
  MemoryKills watching(groups);
  watching.Look(start);
  EXPECT_TRUE(watching.Victims(journal, start + absl::Minutes(1)).empty());
}

}  // namespace
}  // namespace muster
