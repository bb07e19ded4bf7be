// Times the scheduler on fleets of 1,000 to 10,000 nodes, with ten waiting jobs for each node, and
// then on queues in which every job has a shape of its own.
#include <algorithm>
#include <chrono>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text/units.h"
#include "coordinator/scheduler/explain/forecast.h"
#include "coordinator/scheduler/owned_state.h"

namespace muster::scheduler {
namespace {

constexpr int kQueues = 8;
constexpr int kUsers = 200;
constexpr int kEvents = 200;
constexpr int kDatasets = 100;

// Thirds of A100, V100 and T4, eight to a node, in racks of 32 nodes.
OwnedState MakeCluster(int nodes) {
  OwnedState world;
  Fleet& fleet = world.fleet;
  const ClassId cpu = fleet.AddClass({.model = "CPU"});
  const auto gpu = [&](const char* model, const char* arch, bool bf16, int gib) {
    return fleet.AddClass({.vendor = Vendor::kNvidia,
                           .model = model,
                           .arch = arch,
                           .memory_bytes = gib * kGiB,
                           .native = {bf16, true, true}});
  };
  const ClassId models[] = {gpu("A100", "8.0", true, 40), gpu("V100", "7.0", false, 32),
                            gpu("T4", "7.5", false, 16)};
  for (int i = 0; i < nodes; ++i) {
    Node node = {.name = absl::StrCat("node-", i),
                 .labels = {{"rack", absl::StrCat(i / 32)}},
                 .cpu_class = cpu,
                 .total = {96, 768 * kGiB, 0},
                 .free = {96, 768 * kGiB, 0}};
    for (int from = 0; from < 8; ++from) {
      Gpu& card = node.gpus.emplace_back(Gpu{.device_class = models[i / 32 % 3]});
      for (int to = 0; to < 8; ++to) card.distances.push_back(from / 4 == to / 4 ? 0 : 5);
    }
    fleet.Put(std::move(node));
  }
  for (int queue = 0; queue < kQueues; ++queue) {
    world.policy.queues[absl::StrCat("queue-", queue)] = {
        .total = {.guaranteed = nodes * 3 / 4, .max = nodes * 2},
        .models = {{"A100", {.guaranteed = nodes / 4}}}};
  }
  return world;
}

// Widths as in the Philly traces, in 42 shapes, with three priorities and three time limits.
void Submit(OwnedState& world, int64_t sequence, absl::Time now, std::mt19937& random) {
  using enum Precision;
  const std::vector<Precision> lists[] = {{kBf16}, {kBf16, kFp16}, {kFp16, kBf16, kFp32}};
  constexpr int kWidths[] = {1, 2, 4, 8, 16, 32, 64};
  constexpr int kPermilleUpTo[] = {720, 770, 880, 975, 990, 997, 1000};
  const int width = std::ranges::upper_bound(kPermilleUpTo, random() % 1000) - kPermilleUpTo;
  const Shape shape = {.precisions = lists[random() % 3],
                       .gpus = kWidths[width],
                       .gpu_memory_bytes = random() % 4 == 0 ? 24 * kGiB : 0,
                       .cpus = 8,
                       .memory_bytes = 64 * kGiB};
  const absl::Duration limits[] = {absl::Hours(4), absl::Hours(24), absl::InfiniteDuration()};
  const int user = static_cast<int>(random() % kUsers);
  world.queue.Add(shape, {.priority = random() % 10 == 0 ? 1 + user % 2 : 0,
                          .sequence = sequence,
                          .job_id = absl::StrCat("j-", sequence),
                          .queue = absl::StrCat("queue-", user % kQueues),
                          .user = absl::StrCat("user-", user),
                          .waiting_since = now,
                          .time_limit = limits[random() % 3],
                          .preemptible = random() % 10 > 0,
                          .resumes = sequence % 4 > 0,
                          .saves = random() % 2 == 0,
                          .moves = random() % 4 == 0,
                          .trees = {static_cast<TreeKey>(user % kDatasets)}});
}

// Each node has five of the datasets, and so each job finds its own on a twentieth of the nodes.
void FillCaches(Fleet& fleet) {
  std::mt19937 random(fleet.nodes().size());
  for (NodeId id = 0; id < std::ssize(fleet.nodes()); ++id) {
    std::map<TreeKey, int64_t> sizes;
    while (sizes.size() < 5) sizes[random() % kDatasets] = kGiB;
    fleet.SetCachedTrees(id, sizes);
  }
}

// Returns the seconds that it took.
double TimeCycle(const OwnedState& world, absl::Time now, Decisions& decisions) {
  const auto start = std::chrono::steady_clock::now();
  decisions = Decide(world.state(), now);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Acts on the decisions, with victims that leave at once. Returns whether there were any.
bool Enact(OwnedState& world, const Decisions& decisions, absl::Time now) {
  world.Apply(decisions, now);
  const absl::btree_set<int64_t> leaving = world.running.leaving();
  for (const int64_t job : leaving) world.Requeue(job, now, world.running.Find(job)->info.saves);
  return !decisions.preemptions.empty();
}

void Measure(int nodes, bool has_caches) {
  std::mt19937 random(nodes);
  OwnedState world = MakeCluster(nodes);
  if (has_caches) FillCaches(world.fleet);
  absl::Time now = absl::UnixEpoch();
  int64_t submitted = 0;
  const auto fill_queue = [&] {
    while (std::ssize(world.queue) < 10 * nodes) Submit(world, submitted++, now, random);
  };
  fill_queue();
  Decisions decisions;
  std::vector<double> fills(3);
  for (double& seconds : fills) seconds = TimeCycle(world, now, decisions);
  std::ranges::sort(fills);
  const size_t placed = decisions.starts.size();
  Enact(world, decisions, now);

  // Late enough for every rule to be in play, and with the queue as long as before.
  now += absl::Hours(1);
  fill_queue();
  do {
    decisions = Decide(world.state(), now);
  } while (Enact(world, decisions, now));

  std::vector<double> passes;
  for (int event = 0; event < kEvents; ++event) {
    now += absl::Milliseconds(100);
    if (event % 2 == 0) {
      Submit(world, submitted++, now, random);
    } else {
      int64_t job = 0;
      while (world.running.Find(job = random() % submitted) == nullptr) continue;
      world.End(job, now);
    }
    passes.push_back(TimeCycle(world, now, decisions));
    Enact(world, decisions, now);
  }
  std::ranges::sort(passes);
  absl::PrintF("| %d%s | %d | %d | %.0f | %.2f ms | %.2f ms |\n", nodes,
               has_caches ? ", with cached inputs" : "", 10 * nodes, placed, placed / fills[1],
               1e3 * passes[kEvents / 2], 1e3 * passes[kEvents * 99 / 100 - 1]);
}

// The median of five runs.
template <typename Work>
double Milliseconds(Work work) {
  std::vector<double> times(5);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[2];
}

// One user's jobs, which differ in memory, wait for the A100s of a fleet whose other cards are
// free.
void MeasureShapes(int shapes) {
  OwnedState world = MakeCluster(96);
  world.policy = {};
  const absl::Time now = absl::UnixEpoch();
  const int64_t jobs = shapes + 32 * 8;
  for (int64_t sequence = 0; sequence < jobs; ++sequence) {
    world.queue.Add({.precisions = {Precision::kBf16}, .gpus = 1, .memory_bytes = kGiB + sequence},
                    {.sequence = sequence, .waiting_since = now, .preemptible = true});
  }
  Enact(world, Decide(world.state(), now), now);
  const State state = world.state();
  const auto list_a_page = [&] {
    QuickForecaster forecaster(state, world.running.reservations(), now);
    for (int64_t sequence = jobs - 100; sequence < jobs; ++sequence) forecaster.At(sequence);
  };
  absl::PrintF("| %d | %.2f ms | %.2f ms | %.2f ms | %.2f ms |\n", world.queue.shapes().size(),
               Milliseconds([&] { return DecideQuickly(state, now); }),
               Milliseconds([&] { return Decide(state, now); }), Milliseconds(list_a_page),
               Milliseconds([&] { return ForecastFor(state, jobs - 1, now); }));
}

}  // namespace
}  // namespace muster::scheduler

int main() {
  absl::PrintF(
      "| nodes | waiting jobs | placed in one pass | placements a second "
      "| pass after an event, median | 99th percentile |\n|--:|--:|--:|--:|--:|--:|\n");
  for (const int nodes : {1000, 3000, 10000})
    muster::scheduler::Measure(nodes, /*has_caches=*/false);
  muster::scheduler::Measure(10000, /*has_caches=*/true);
  absl::PrintF("\nThe targets at 10,000 nodes are 20,000 placements a second, and 5 ms.\n");
  absl::PrintF(
      "\n| waiting shapes | pass after an event | full pass | reasons for 100 jobs | `why` |\n"
      "|--:|--:|--:|--:|--:|\n");
  for (const int shapes : {1000, 10000}) muster::scheduler::MeasureShapes(shapes);
}
