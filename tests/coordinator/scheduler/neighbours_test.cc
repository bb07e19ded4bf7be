// Jobs that are in each other's way on a node without wanting the same devices.
#include <gmock/gmock.h>

#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Neighbours = PolicyTest;

Shape With(Shape shape, int64_t Shape::* resource, int64_t amount) {
  shape.*resource = amount;
  return shape;
}

TEST_F(Neighbours, AHigherPriorityPreemptsForCoresMemoryAndDiskAndWhyNamesThem) {
  const std::tuple<const char*, int64_t Shape::*, int64_t> resources[] = {
      {"cores", &Shape::cpus, 16},
      {"memory", &Shape::memory_bytes, 64 * kGiB},
      {"disk", &Shape::disk_bytes, 100 * kGiB}};
  Shape on_t4 = Fp16(1);
  on_t4.models = {"T4"};
  for (const auto& [name, resource, all] : resources) {
    for (const Shape& holder : {Cores(1), Bf16(1), on_t4}) {
      for (const Shape& waiter : {Cores(1), Bf16(4)}) {
        world_ = {};
        AddNode(world_.fleet, {kA100, kA100, kA100, kA100, kA100, kT4});
        const int64_t low = Submit(With(holder, resource, all), ByAdmin(0));
        const int64_t equal = Submit(With(waiter, resource, all / 4), ByAdmin(0));
        const Forecast why = Why(equal);
        ASSERT_TRUE(why.blockers);
        EXPECT_THAT(why.blockers->job_ids, ElementsAre(absl::StrCat("j", low)));
        EXPECT_EQ(why.reason,
                  absl::StrCat("job j", low, " holds the ", name, " that it needs on node n0"));
        const int64_t high = Submit(With(waiter, resource, all / 4), ByAdmin(1));
        EXPECT_THAT(Leaving(), ElementsAre(low));
        LetVictimsGo();
        EXPECT_NE(Where(high), "waits");
      }
    }
  }
}

TEST_F(Neighbours, OnlyAsManyCpuJobsGoAsMustEvenAmongThousandsElsewhere) {
  Nodes(100, 0, kT4);
  for (int i = 0; i < 1600; ++i) Enqueue(Cores(1), By("ann", -1));
  Step();
  Nodes(1, 2, kT4);
  for (int i = 0; i < 4; ++i) Submit(Cores(4), By("ann", -1));
  Submit(With(Fp16(2), &Shape::cpus, 4), By("bob"));
  EXPECT_EQ(Leaving().size(), 2);
}

TEST_F(Neighbours, AGuaranteeIsReclaimedFromAnyCpuJobOfAnotherQueue) {
  Nodes(1, 8, kT4);
  world_.policy = *Read("queues: {a: {guaranteed: 4, max_priority: 9}, b: {guaranteed: 4}}");
  JobInfo fixed = By("ann", 9, "a");
  fixed.preemptible = false;
  const int64_t hog = Submit(Cores(16), fixed);
  Submit(With(Fp16(5), &Shape::cpus, 1), By("bob", 0, "b"));
  EXPECT_THAT(Leaving(), IsEmpty());
  const int64_t owner = Submit(With(Fp16(4), &Shape::cpus, 1), By("bob", 0, "b"));
  EXPECT_THAT(Leaving(), ElementsAre(hog));
  LetVictimsGo();
  EXPECT_EQ(Where(owner), "fp16 0:4");
}

TEST_F(Neighbours, AQueueAtItsMaximumDoesNotStopItsCpuJobsForThat) {
  Nodes(1, 4, kT4);
  world_.policy = *Read("queues: {default: {max: 1}}");
  const int64_t on_gpu = Submit(Fp16(1), ByAdmin(0));
  Advance(absl::Hours(1));
  Submit(Cores(1), ByAdmin(0));
  Submit(With(Fp16(1), &Shape::cpus, 1), ByAdmin(1));
  EXPECT_THAT(Leaving(), ElementsAre(on_gpu));
}

// The stream's user has had far less, and so is first in line throughout.
TEST_F(Neighbours, AStreamOfSmallJobsDoesNotStarveOneThatNeedsTheirNode) {
  struct Case {
    bool is_one_user_node;
    Shape small;
    Shape wide;
  };
  const Case cases[] = {{false, Cores(4), With(Fp16(4), &Shape::cpus, 4)},
                        {true, Cores(4), Fp16(1)},
                        {true, Fp16(1), Fp16(1)},
                        {true, Fp16(1), Cores(1)}};
  for (const Case& c : cases) {
    for (const int backlog : {0, 4}) {
      for (const bool resumes : {false, true}) {
        SCOPED_TRACE(absl::StrCat(&c - cases, " ", backlog, " ", resumes));
        world_ = {};
        Nodes(1, 4, kT4);
        if (c.is_one_user_node) KeepToOneUser(world_.fleet, 0);
        world_.running.usage().Charge("bob", 1e9, now_);
        JobInfo streamed = By("ann");
        streamed.resumes = resumes;
        int64_t oldest = next_;
        for (int i = 0; i < 2 + backlog; ++i) Submit(c.small, streamed);
        const int64_t wide = Submit(c.wide, By("bob"));
        for (int i = 0; i < 12 && Where(wide) == "waits"; ++i) {
          Submit(c.small, streamed);
          Advance(absl::Seconds(10));
          while (oldest < next_ && Where(oldest) == "waits") ++oldest;
          if (oldest < next_) End(oldest);
          LetVictimsGo();
        }
        EXPECT_NE(Where(wide), "waits");
      }
    }
  }
}

TEST_F(Neighbours, AOneUserNodeIsClearedWholeAndWaitsForJobsThatStillSave) {
  Nodes(1, 4, kT4);
  KeepToOneUser(world_.fleet, 0);
  const int64_t on_gpu = Submit(Fp16(1), By("ann"));
  const int64_t on_cpu = Submit(Cores(1), By("ann"));
  const int64_t other = Submit(Fp16(1), By("bob"));
  EXPECT_EQ(Why(other).reason,
            "node n0 runs one user's jobs at a time, and another user has jobs j0 and j1 there");
  world_.queue.Remove(other);

  const int64_t urgent = Submit(Fp16(1), ByAdmin(1));
  ASSERT_THAT(Leaving(), ElementsAre(on_gpu, on_cpu));
  const auto count_saving = [&](const char* user, int change) {
    Node node = world_.fleet.nodes().front();
    node.tenants.Add(user, 0, change);
    world_.fleet.Put(node);
  };
  count_saving("ann", 1);
  LetVictimsGo();
  EXPECT_EQ(Why(urgent).wait, Wait::kEvicting);
  EXPECT_THAT(world_.running.jobs(), IsEmpty());
  count_saving("ann", -1);
  Step();
  ASSERT_EQ(Where(urgent), "fp16 0:1");

  count_saving("admin", 1);
  End(urgent);
  EXPECT_THAT(Why(on_gpu).reason, HasSubstr("still storing its files"));
  EXPECT_EQ(Where(Submit(Fp16(1), ByAdmin(0))), "waits");
}

TEST_F(Neighbours, OneUsersJobsShareSuchANodeAndOthersGoElsewhere) {
  Nodes(2, 4, kT4);
  KeepToOneUser(world_.fleet, 0);
  KeepToOneUser(world_.fleet, 1);
  for (const char* user : {"ann", "bob", "cy", "ann"}) Enqueue(Fp16(1), By(user));
  Step();
  EXPECT_EQ(Where(0), "fp16 0:1");
  EXPECT_EQ(Where(1), "fp16 1:1");
  EXPECT_EQ(Where(2), "waits");
  world_.queue.Remove(2);
  Step();
  EXPECT_EQ(Where(3), "fp16 0:1");
}

}  // namespace
}  // namespace muster::scheduler
