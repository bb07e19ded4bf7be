#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "coordinator/core/scheduling/hardware.h"
#include "coordinator/scheduler/schedule.h"
#include "tests/coordinator/nodes.h"

namespace muster::scheduler {
namespace {

using ::testing::ElementsAre;
using Cards = std::vector<std::vector<DeviceFacts>>;

Fleet FleetOf(const Cards& cards) {
  Fleet fleet;
  for (const auto& gpus : cards) {
    fleet.Put(IdleNode(MakeNode(absl::StrCat("n", fleet.nodes().size()), gpus), fleet));
  }
  return fleet;
}

// "fp16 0:2 1:2" is two ranks on each of the first two nodes.
std::string Place(const Cards& cards, const v1::JobSpec& spec) {
  const Fleet fleet = FleetOf(cards);
  const auto placement = FindPlacement(FleetView::AsItIs(fleet), ShapeOf(spec));
  if (!placement) return "nowhere";
  std::string text(Name(placement->precision));
  for (const Share& share : placement->shares)
    absl::StrAppend(&text, " ", share.node, ":", share.ranks);
  return text;
}

TEST(FindPlacement, Cases) {
  EXPECT_EQ(Place({{kT4}, {kA100}}, MakeSpec(1)), "bf16 1:1");
  EXPECT_EQ(Place({{kT4, kT4}, {kA100}, {kA100}}, MakeSpec(2)), "bf16 1:1 2:1");
  EXPECT_EQ(Place({{kT4}, {kA100}}, MakeSpec(2)), "fp16 0:1 1:1");
  EXPECT_EQ(Place({{kT4}}, MakeSpec(1, {"bf16"})), "nowhere");
  EXPECT_EQ(Place({{kMi210}, {kA100}}, MakeSpec(2)), "nowhere");
  EXPECT_EQ(Place({{kA100}, {kT4}}, MakeSpec(1, {"fp16"})), "fp16 0:1");
  EXPECT_EQ(Place({{kT4, kT4}, {kT4}}, MakeSpec(1)), "fp16 1:1");
  v1::JobSpec three = MakeSpec(3);
  EXPECT_EQ(Place({{kT4, kT4}, {kT4}}, three), "nowhere");
  three.mutable_resources()->set_uneven(true);
  EXPECT_EQ(Place({{kT4, kT4}, {kT4}}, three), "fp16 0:2 1:1");
}

// The GPUs that a job gets on a node of A100s, of which these pairs are linked and the rest far
// apart.
std::vector<int> Choose(int count, const std::vector<std::tuple<int, int, std::string>>& links,
                        const std::vector<int>& busy = {}) {
  v1::Node node = MakeNode("n", std::vector(6, kA100));
  const auto link = [&](int from, int to, const std::string& kind) {
    (*node.mutable_devices(from)->mutable_links())[node.devices(to).id()] = kind;
    (*node.mutable_devices(to)->mutable_links())[node.devices(from).id()] = kind;
  };
  for (int from = 0; from < 6; ++from) {
    for (int to = 0; to < from; ++to) link(from, to, "system");
  }
  for (const auto& [from, to, kind] : links) link(from, to, kind);
  Fleet fleet;
  Node idle = IdleNode(node, fleet);
  for (const int gpu : busy) idle.gpus[gpu].free = false;
  fleet.Put(idle);
  return FindPlacement(FleetView::AsItIs(fleet), ShapeOf(MakeSpec(count)))->shares.front().gpus;
}

TEST(FindPlacement, TakesTheBestConnectedGpus) {
  EXPECT_THAT(Choose(2, {}), ElementsAre(0, 1));
  EXPECT_THAT(Choose(1, {}), ElementsAre(0));
  EXPECT_THAT(Choose(2, {{0, 1, "switch"}, {2, 5, "nvlink"}}), ElementsAre(2, 5));
  EXPECT_THAT(Choose(2, {{0, 1, "board"}, {3, 4, "xgmi"}}), ElementsAre(3, 4));
  EXPECT_THAT(Choose(2, {{0, 1, "nvlink"}, {3, 4, "numa"}}, {1}), ElementsAre(3, 4));
  EXPECT_THAT(Choose(3, {{0, 1, "nvlink"}, {2, 3, "bridge"}, {3, 4, "bridge"}, {2, 4, "bridge"}}),
              ElementsAre(2, 3, 4));
  EXPECT_THAT(Choose(1, {{0, 1, "nvlink"}, {2, 3, "nvlink"}}, {3}), ElementsAre(2));
}

// With no preemption and no reservations.
std::vector<Start> Schedule(const Fleet& fleet, const Queue& queue) {
  const Policy policy = {.reserve_after = absl::InfiniteDuration()};
  return Decide({fleet, queue, Running(), policy}, absl::UnixEpoch()).starts;
}

TEST(FindPlacement, GivesMigSlicesOnlyToJobsOfOneRank) {
  v1::Node node = MakeNode("n", {kA100, kA100, kA100});
  node.mutable_devices(0)->set_parent_id("GPU-1");
  node.mutable_devices(1)->set_parent_id("GPU-1");
  Fleet fleet;
  fleet.Put(IdleNode(node, fleet));
  Queue queue;
  queue.Add(ShapeOf(MakeSpec(2)), {0, 0, "gang"});
  for (int job = 1; job <= 3; ++job) queue.Add(ShapeOf(MakeSpec(1)), {0, job, "single"});
  const auto is_single = testing::Field(&Start::job_id, "single");
  EXPECT_THAT(Schedule(fleet, queue), ElementsAre(is_single, is_single, is_single));
  const v1::Explanation why =
      Describe(Explain(scheduler::FleetView::AsItIs(fleet), ShapeOf(MakeSpec(2))));
  EXPECT_EQ(why.obstacles(0).cause(), "slice");
  EXPECT_EQ(why.obstacles(0).gpus(), 2);
}

TEST(Explain, TellsACardOutOfServiceFromABusyOne) {
  Fleet fleet;
  Node node = IdleNode(MakeNode("n", {kA100, kA100, kA100}), fleet);
  for (Gpu& gpu : node.gpus) gpu.free = false;
  node.gpus[1].unavailable_reason = "is drained";
  fleet.Put(node);
  const v1::Explanation why =
      Describe(Explain(scheduler::FleetView::AsItIs(fleet), ShapeOf(MakeSpec(1))));
  ASSERT_EQ(why.obstacles_size(), 2);
  EXPECT_EQ(why.obstacles(0).cause(), "busy");
  EXPECT_EQ(why.obstacles(1).cause(), "unavailable");
  EXPECT_EQ(why.obstacles(1).reason(), "is drained");
}

// By brute force: whether some vendor has `gpus` cards for this precision, equally many per node.
bool CouldRun(const Cards& cards, int gpus, Precision precision) {
  for (const Vendor vendor : {Vendor::kNvidia, Vendor::kAmd}) {
    const auto suits = [&](const DeviceFacts& card) {
      return card.vendor == vendor && Judge(card, precision).native;
    };
    for (int each = 1; each <= gpus; ++each) {
      const auto has_room = [&](const auto& node) {
        return std::ranges::count_if(node, suits) >= each;
      };
      if (gpus % each == 0 && std::ranges::count_if(cards, has_room) >= gpus / each) return true;
    }
  }
  return false;
}

TEST(Schedule, GivesEachJobInTurnItsFirstPossiblePrecisionOnCardsOfItsOwn) {
  const DeviceFacts models[] = {kA100, kT4, kGtx1080, kMi210};
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Cards cards(1 + random() % 5);
    for (auto& node : cards) {
      for (unsigned count = random() % 5; count > 0; --count) node.push_back(models[random() % 4]);
    }
    const Fleet fleet = FleetOf(cards);
    Queue queue;
    std::vector<Shape> shapes;
    for (int job = 0; job < 6; ++job) {
      std::vector<Precision> precisions(std::begin(kPrecisionsBestFirst),
                                        std::end(kPrecisionsBestFirst));
      std::ranges::shuffle(precisions, random);
      precisions.resize(1 + random() % 3);
      shapes.push_back({.precisions = precisions,
                        .gpus = static_cast<int>(1 + random() % 4),
                        .mix_models = MixModels::kAlways});
      queue.Add(shapes.back(), {0, job, absl::StrCat(job)});
    }
    const std::vector<Start> starts = Schedule(fleet, queue);
    ASSERT_EQ(starts, Schedule(fleet, queue));

    for (int job = 0; job < std::ssize(shapes); ++job) {
      const Shape& shape = shapes[job];
      const auto best = std::ranges::find_if(
          shape.precisions, [&](Precision p) { return CouldRun(cards, shape.gpus, p); });
      const auto start = std::ranges::find(starts, absl::StrCat(job), &Start::job_id);
      ASSERT_EQ(start != starts.end(), best != shape.precisions.end());
      if (start == starts.end()) continue;
      ASSERT_EQ(start->placement.precision, *best);
      int taken = 0;
      for (const Share& share : start->placement.shares) {
        for (const int gpu : share.gpus) {
          // A taken card becomes a CPU, which no later job may be given.
          const DeviceFacts card = std::exchange(cards[share.node][gpu], {});
          ASSERT_TRUE(card.vendor == start->placement.vendor && Judge(card, *best).native);
          ++taken;
        }
      }
      ASSERT_EQ(taken, shape.gpus);
    }
  }
}

}  // namespace
}  // namespace muster::scheduler
