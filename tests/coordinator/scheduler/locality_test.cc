#include "coordinator/scheduler/explain/lookahead.h"
#include "tests/coordinator/scheduler/fixtures.h"

namespace muster::scheduler {
namespace {

constexpr TreeKey kData = 1;
constexpr TreeKey kModel = 2;

class Locality : public PolicyTest {
 protected:
  void Cache(const std::vector<NodeId>& nodes) {
    for (const NodeId node : nodes) world_.fleet.SetCachedTrees(node, {{kData, kGiB}});
  }

  // Takes GPUs of one node, whatever packing would say.
  void Fill(NodeId node, int gpus) {
    Node changed = world_.fleet.nodes()[node];
    for (int i = 0; i < gpus; ++i) changed.gpus[i].free = false;
    world_.fleet.Put(changed);
  }

  const JobInfo reader_ = {.trees = {kData, kModel}};
};

TEST_F(Locality, AJobGoesWhereMostOfItsFilesAre) {
  Nodes(4, 1, kA100);
  Cache({1});
  world_.fleet.SetCachedTrees(2, {{kModel, 2 * kGiB}});
  world_.fleet.SetCachedTrees(3, {{kData, kGiB}, {kModel, 2 * kGiB}});
  const Forecast plan = Preview(world_.state(), Bf16(1), reader_, now_);
  EXPECT_EQ(plan.placement->shares[0].node, 3);
  for (const char* place : {"bf16 3:1", "bf16 2:1", "bf16 1:1", "bf16 0:1"}) {
    EXPECT_EQ(Where(Submit(Bf16(1), reader_)), place);
  }
}

TEST_F(Locality, AnEvictedTreeDrawsNoJob) {
  Nodes(2, 1, kA100);
  Cache({1});
  world_.fleet.SetCachedTrees(1, {});
  EXPECT_EQ(Where(Submit(Bf16(1), reader_)), "bf16 0:1");
}

TEST_F(Locality, FormerNodesComeFirstAndKeepTheirRanks) {
  Nodes(5, 1, kA100);
  Cache({0});
  Fill(2, 1);
  JobInfo job = reader_;
  job.former_nodes = {4, 2, 3};
  EXPECT_EQ(Where(Submit(Bf16(3), job)), "bf16 4:1 0:1 3:1");
}

TEST_F(Locality, ARequeuedJobGoesBack) {
  Nodes(2, 1, kA100);
  const int64_t other = Submit(Bf16(1));
  const int64_t job = Submit(Bf16(1));
  End(other);
  world_.Requeue(job, now_, /*saved=*/true);
  Step();
  EXPECT_EQ(Where(job), "bf16 1:1");
}

TEST_F(Locality, PrecisionSpeedAndTheNumberOfNodesComeFirst) {
  Nodes(1, 4, kH100);
  Nodes(2, 2, kH100);
  Nodes(1, 4, kA100);
  Nodes(1, 4, kV100);
  Cache({1, 2, 3, 4});
  JobInfo job = reader_;
  job.former_nodes = {4};
  EXPECT_EQ(Where(Submit(Either(4), job)), "bf16 0:4");
}

TEST_F(Locality, NoIdleNodeIsBrokenUpForACache) {
  Nodes(3, 4, kA100);
  Fill(0, 1);
  Cache({1, 2});
  EXPECT_EQ(Where(Submit(Bf16(1), reader_)), "bf16 0:1");
}

TEST_F(Locality, ARoomierNodeIsTakenOnlyIfNobodyNeedsItsRoom) {
  Nodes(2, 4, kA100);
  Fill(0, 3);
  Fill(1, 1);
  Cache({1});
  const auto next_node = [&] {
    const int64_t job = Submit(Bf16(1), reader_);
    const NodeId node = world_.running.Find(job)->start.placement.shares[0].node;
    End(job);
    return node;
  };
  EXPECT_EQ(next_node(), 0);  // It is the last with three GPUs free.
  Nodes(1, 4, kA100);
  EXPECT_EQ(next_node(), 1);
  Enqueue({.precisions = {Precision::kBf16}, .gpus = 64});
  EXPECT_EQ(next_node(), 0);
}

TEST_F(Locality, AGangChangesRacksButIsNotSpreadOverMore) {
  Nodes(3, 1, kA100, {{"rack", "r0"}});
  Nodes(2, 1, kA100, {{"rack", "r1"}});
  Cache({2, 3});
  const int64_t first = Submit(Bf16(2), reader_);
  EXPECT_EQ(Where(first), "bf16 2:1 1:1");
  End(first);
  world_.fleet.SetCachedTrees(2, {});
  Cache({4});
  EXPECT_EQ(Where(Submit(Bf16(2), reader_)), "bf16 3:1 4:1");
}

TEST_F(Locality, CpuJobsDoNotCrowdOneNode) {
  Nodes(2, 0, kA100);
  Cache({1});
  for (const char* place : {"fp32 1:1", "fp32 1:1", "fp32 0:1"}) {
    EXPECT_EQ(Where(Submit(Cores(5), reader_)), place);
  }
}

TEST_F(Locality, ALookaheadGivesEachJobDevicesOfItsOwn) {
  Nodes(3, 1, kA100);
  const int64_t first = Submit(Bf16(1));
  const int64_t second = Submit(Bf16(1));
  Lookahead lookahead(world_.state(), now_);
  const auto leave = [&](int64_t sequence) {
    const RunningJob& job = *world_.running.Find(sequence);
    Shape shape = *job.shape;
    shape.avoided_node = job.start.placement.shares[0].node;
    return lookahead.Place({std::make_shared<Shape>(shape), job.info});
  };
  EXPECT_EQ(leave(first).value().shares[0].node, 2);
  EXPECT_FALSE(leave(second).has_value());
}

}  // namespace
}  // namespace muster::scheduler
