#include <gmock/gmock.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "coordinator/scheduler/simulator/command.h"
#include "coordinator/scheduler/simulator/machine_list.h"
#include "coordinator/scheduler/simulator/simulate.h"
#include "tests/scratch_folder.h"

namespace muster::simulator {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kA100 = "{vendor: nvidia, model: A100, arch: '8.0'}";
constexpr std::string_view kT4 = "{vendor: nvidia, model: T4, arch: '7.5'}";
const std::string kOneOfEach =
    absl::StrCat("nodes: [{devices: ", kA100, "}, {devices: ", kT4, "}]");
const std::string kOneA100 = absl::StrCat("nodes: [{devices: ", kA100, "}]");

absl::StatusOr<Cluster> ClusterOf(std::string_view text) {
  return ReadCluster(*config::Document::Parse(text, "fleet.yaml"));
}

Outcome Play(std::string_view fleet, std::string_view rows, const std::vector<Strategy>& strategies,
             const Assumptions& assumptions = {}) {
  const Cluster cluster = *ClusterOf(fleet);
  const Trace trace = *ParseTrace(
      absl::StrCat("arrival_s,gpus,duration_s,precision,priority,time_limit_s\n", rows), "t.csv");
  return Simulate(cluster, *Prepare(trace, cluster, assumptions), assumptions, strategies);
}

TEST(Trace, IsReadAsSpreadsheetsSaveIt) {
  for (const std::string_view text :
       {"arrival_s,gpus,duration_s,precision,speed\n9,1,5,,\n7,2,30,bf16 "
        "fp16,2\n8,0,1,,\nTotal,3,36\n",
        "\xEF\xBB\xBFJobs in May\r\n\r\nGPUs;Duration s;Arrival-S;precision;note\r\n"
        "2.0; 60 ;7;\"BF16;fp16\";\"a \"\"b\"\"\r\nc\"\r\n;;;;\r\n1;5;9\r\n0;1;8"}) {
    const absl::StatusOr<Trace> trace = ParseTrace(text, "t.csv");
    ASSERT_TRUE(trace.ok()) << trace.status();
    ASSERT_EQ(trace->jobs.size(), 2);
    const TraceJob& first = trace->jobs.front();
    EXPECT_EQ(std::tuple(first.arrival, first.gpus, first.work), std::tuple(7, 2, 60));
    EXPECT_THAT(first.precisions, ElementsAre(Precision::kBf16, Precision::kFp16));
    EXPECT_EQ(trace->cpu_jobs, 1);
  }
}

TEST(Trace, AFaultIsNamedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"0,1,5\n1,1.5,5", "line 3: `gpus` is \"1.5\", and must be a whole number"},
      {"0,1,nan", "line 2: `duration_s` is \"nan\""},
      {"-1,1,5", "`arrival_s` is \"-1\""},
      {"0,1", "`duration_s` is empty"},
      {"0,1,1,200,bf16", "5 cells and the header 4"},
      {"0,1,5,fp8", "list bf16, fp16 or fp32"},
      {"0,1,5,\"bf16\n0,1,5", "never closes"},
      {"", "has no GPU job"}};
  for (const auto& [rows, want] : cases) {
    const std::string text = absl::StrCat("arrival_s,gpus,duration_s,precision\n", rows);
    EXPECT_THAT(ParseTrace(text, "t.csv").status().message(), HasSubstr(want));
  }
  EXPECT_THAT(ParseTrace("arrival_s,gpus\n0,1", "t.csv").status().message(),
              HasSubstr("no column `duration_s`"));
  EXPECT_THAT(ParseTrace("arrival_s;gpus;duration_s\n0.125;1;17.466", "t.csv").status().message(),
              HasSubstr("`duration_s` is \"17.466\", where the point may mark thousands"));
}

TEST(MachineList, GivesAFleetOrNamesTheFault) {
  const absl::StatusOr<Cluster> cluster = ParseMachineList(
      "\xEF\xBB\xBFmachine;GPU Type;cap_gpu\r\na;t4;2\r\n\r\nb;CPU;0\r\nc;A100;8\r\nd;T4;2",
      "m.csv");
  ASSERT_TRUE(cluster.ok()) << cluster.status();
  std::vector<std::pair<size_t, bool>> nodes;
  for (const scheduler::Node& node : cluster->fleet.nodes()) {
    nodes.emplace_back(
        node.gpus.size(),
        cluster->fleet.device_class(node.gpus[0].device_class).Runs(Precision::kBf16));
  }
  EXPECT_EQ(nodes, (decltype(nodes){{2, false}, {2, false}, {8, true}}));
  const std::pair<const char*, const char*> cases[] = {
      {"gpu_type,cap_gpu\nT4,2\nT5,2", "line 3: `gpu_type` is \"T5\""},
      {"gpu_type,cap_gpu\nT4", "line 2: `cap_gpu`"},
      {"gpu_type,cap_gpu\nCPU,0", "no machine with a GPU"},
      {"gpus\n1", "must name gpu_type and cap_gpu"}};
  for (const auto& [text, want] : cases) {
    EXPECT_THAT(ParseMachineList(text, "m.csv").status().message(), HasSubstr(want));
  }
}

TEST(FleetFile, AFaultIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"nodes: [{cpus: 4}]", "has no GPU"},
      {"nodes: [{devices: {vendor: nvidia}}]", "needs its compute capability"},
      {"nodes: [{devices: {vendor: amd, arch: gfx90a, speed: 0}}]", "from 0.01 to 100"},
      {"nodes: [{count: 20000, devices: {vendor: amd, arch: gfx90a, count: 16}}]",
       "past the limit"}};
  for (const auto& [text, want] : cases) {
    EXPECT_THAT(ClusterOf(text).status().message(), HasSubstr(want));
  }
}

TEST(FleetFile, ChecksWhatOnlyASimulatedNodeUses) {
  EXPECT_THAT(ClusterOf("nodes: [{python: {torch_backend: metal}}]").status().message(),
              HasSubstr("must be cuda, rocm, xpu or cpu"));
}

TEST(Workload, HasTheLoadAndTheMixThatWereAskedFor) {
  Trace trace;
  for (int i = 0; i <= 1000; ++i)
    trace.jobs.push_back({.arrival = 50.0 + i, .gpus = 1, .work = 12});
  trace.jobs.push_back({.arrival = 5000, .gpus = 3, .work = 1});
  const Workload workload = *Prepare(trace, *ClusterOf(kOneOfEach), {.load = 0.5});
  EXPECT_EQ(workload.refused, 1);
  EXPECT_NEAR(workload.jobs.back().arrival, 1001 * 12 / (2.4 * 0.5), 1e-6);
  const auto is_strict = [](const SimulatedJob& job) { return job.precisions.size() == 1; };
  EXPECT_NEAR(std::ranges::count_if(workload.jobs, is_strict), 300, 45);
}

TEST(Simulate, OnlyTheBlindPolicyEmulates) {
  const auto* rows = "0,1,400,bf16\n0,1,400,bf16";
  const Outcome blind = Play(kOneOfEach, rows, Tunings(Policy::kBlind));
  EXPECT_THAT(blind.completions, ElementsAre(200, testing::DoubleNear(4300, 1e-3)));
  EXPECT_NEAR(blind.history.emulated, 4300, 1e-3);
  for (const auto& strategies : {std::vector<Strategy>(1), Tunings(Policy::kPinned)}) {
    const Outcome outcome = Play(kOneOfEach, rows, strategies);
    EXPECT_THAT(outcome.completions, ElementsAre(200, 400));
    EXPECT_EQ(outcome.waiting.mean, 100);
    EXPECT_EQ(outcome.utilisation, 0.5);
    EXPECT_EQ(outcome.history.emulated, 0);
  }
}

TEST(Simulate, EveryInterruptionIsPaidFor) {
  const auto* rows = "0,1,2000,bf16\n300,1,200,bf16,1";
  const Outcome saved = Play(kOneA100, rows, {{}});
  EXPECT_THAT(saved.completions, ElementsAre(60 + 100, 1000 + 60 + 100 + 120));
  EXPECT_EQ(saved.history.wasted, 60 + 120);
  EXPECT_EQ(saved.history.preemptions, 1);
  EXPECT_THAT(Play(kOneA100, rows, {{}}, {.saving = 0}).completions,
              ElementsAre(100, 300 + 100 + 120 + 1000));
  // It works for 600 s at 0.4 before it may move.
  const Outcome moved = Play(kOneOfEach, "0,1,200,bf16\n0,1,2240,bf16 fp16", {{}});
  EXPECT_THAT(moved.completions, ElementsAre(100, 600 + 60 + 120 + 1000));
  EXPECT_EQ(moved.history.moves, 1);
}

TEST(Simulate, NoPolicySeesHowLongAJobWillRun) {
  for (const Strategy& strategy : {Strategy(), Tunings(Policy::kPinned).front()}) {
    const auto second = [&](const char* rows) { return Play(kOneA100, rows, {strategy}).history; };
    EXPECT_EQ(second("0,1,100,bf16\n1,1,600,bf16\n2,1,2,bf16").fates[1].completion, 349);
    EXPECT_EQ(second("0,1,100,bf16\n1,1,600,bf16\n2,1,9000,bf16").fates[1].completion, 349);
  }
}

TEST(Simulate, AJobIsStoppedAtItsLimit) {
  const Outcome outcome = Play(kOneA100, "0,1,9000,bf16,0,500", {{}});
  EXPECT_EQ(outcome.timed_out, 1);
  EXPECT_THAT(outcome.completions, ElementsAre(500 + 60));
}

TEST(Command, ReportsOrSaysWhatIsWrong) {
  const ScratchFolder folder;
  const std::string fleet = folder.path() / "fleet.yaml";
  const std::string trace = folder.path() / "trace.csv";
  const std::string plot = folder.path() / "plot.svg";
  std::ofstream(fleet) << kOneA100;
  std::ofstream(trace) << "job,arrival_s,gpus,duration_s,\"a\"\"b\"\nx,0,1,100,\ny,10,1,100,\n";
  const auto run = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"--cluster", fleet, "--trace=" + trace});
    const absl::StatusOr<std::string> output = RunCommand(flags);
    EXPECT_TRUE(output.ok() || absl::IsInvalidArgument(output.status()));
    return output.value_or(std::string(output.status().message()));
  };
  EXPECT_THAT(run({"-o", "json", "--policy", "pinned"}),
              AllOf(HasSubstr("\n  \"mean_completion_seconds\": 70,\n"), HasSubstr(R"("a\"b")")));
  EXPECT_THAT(run({"--compare", "--load", "0.5", "--plot", plot}),
              AllOf(HasSubstr("a load of 0.5; seed 1"), HasSubstr("30% bf16 only"),
                    HasSubstr("muster      blind     pinned"), HasSubstr("100% |")));
  EXPECT_THAT(*ReadFile(plot, kMiB),
              AllOf(HasSubstr(">pinned</text>"), testing::EndsWith("</svg>\n")));
  EXPECT_THAT(run({"--load", "70"}), HasSubstr("such as 0.7 for 70%"));
  EXPECT_THAT(run({"--mix", "50,50,50"}), HasSubstr("add up to 100"));
  EXPECT_THAT(run({"--polcy", "blind"}), HasSubstr("did you mean --policy?"));
  EXPECT_THAT(run({"--policy", "blind", "--no-moves"}), HasSubstr("never preempt or move"));
  EXPECT_THAT(run({"--seed"}), HasSubstr("needs a value"));
  EXPECT_THAT(run({"--compare=x"}), HasSubstr("take no value"));
  EXPECT_THAT(run({"--trace", trace + "x"}), HasSubstr("trace.csvx"));
}

}  // namespace
}  // namespace muster::simulator
