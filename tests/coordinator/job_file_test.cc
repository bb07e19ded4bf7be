#include "coordinator/core/spec/job_file.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/jobs/launch.h"
#include "coordinator/core/spec/keys.h"
#include "coordinator/core/spec/read.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/core/spec/trainer.h"
#include "coordinator/core/spec/validate.h"
#include "google/protobuf/text_format.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

absl::StatusOr<v1::ParseJobResponse> Parse(std::string_view text) {
  v1::ParseJobRequest request;
  request.set_text(text);
  return ParseJobFile(request);
}

SweepPoint FirstJob(std::string_view text) {
  return ExpandSweep(Parse(text).value().spec()).front();
}

TEST(JobFile, StoresPrecisionsByTheirUsualNames) {
  EXPECT_THAT(FirstJob("{command: x, precision: [Torch.BFloat16, half, float]}").spec.precision(),
              ElementsAre("bf16", "fp16", "fp32"));
  const SweepPoint point = FirstJob("{command: [x, $precision], sweep: {precision: [float16]}}");
  EXPECT_THAT(point.spec.precision(), ElementsAre("fp16"));
  EXPECT_EQ(point.values.at("precision"), "fp16");
  EXPECT_EQ(point.spec.command().args(1), "float16");
}

TEST(JobFile, TakesSlurmTimesAndRefusesAnAmbiguousOne) {
  EXPECT_EQ(FirstJob("command: x\ntime_limit: 24:00:00").spec.time_limit().seconds(), 86400);
  const std::string trainer = "trainer:\n data: a.txt\n checkpoint_every: ";
  EXPECT_EQ(WorkloadOf(FirstJob(trainer + "0:10:00").spec).value().options.checkpoint_every.seconds,
            600);
  EXPECT_THAT(Parse(trainer + "2:30").status().message(), HasSubstr("write 2h30m or 2m30s"));
  for (const char* key : {"time_limit", "grace"}) {
    EXPECT_THAT(Parse(absl::StrCat("command: x\n", key, ": 2:30")).status().message(),
                HasSubstr("write 2h30m or 2m30s"));
  }
}

TEST(JobFile, RefusesAUrlForAPathWithoutRepeatingIt) {
  for (const char* key : {"outputs", "checkpoint_dir", "inputs", "mounts", "workdir"}) {
    const absl::Status refusal =
        Parse(absl::StrCat("command: x\n", key, ": https://me:token@host/a")).status();
    EXPECT_THAT(refusal.message(), HasSubstr(absl::StrCat("`", key, "` has a URL (https://...)")));
    EXPECT_THAT(refusal.message(), testing::Not(HasSubstr("token")));
  }
  EXPECT_THAT(Parse("{command: x, outputs: $TO, sweep: {TO: ['s3://a']}}").status().message(),
              HasSubstr("has a URL"));
}

TEST(JobFile, ASharedCheckpointFolderNeedsItsParent) {
  const std::pair<const char*, const char*> cases[] = {
      {"/shared/runs/one", "/shared/runs"}, {"/shared/one/", "/shared"}, {"/shared", "/shared"}};
  for (const auto& [folder, needed] : cases) {
    EXPECT_THAT(PathsNeededBy(FirstJob(absl::StrCat("command: x\ncheckpoint_dir: ", folder)).spec),
                ElementsAre(needed));
  }
  for (const char* folder : {"/", "//", "/.", "/a/..", "/../a"}) {
    EXPECT_FALSE(Parse(absl::StrCat("command: x\ncheckpoint_dir: ", folder)).ok()) << folder;
  }
}

TEST(JobFile, ANewCommandDropsTheResumeCommandOfTheOld) {
  v1::ParseJobRequest request;
  request.set_text("{command: old, resume_command: old --resume}");
  EXPECT_EQ(ParseJobFile(request)->spec().resume_command().shell(), "old --resume");
  request.add_command("new");
  EXPECT_FALSE(ParseJobFile(request)->spec().has_resume_command());
  v1::Override& flag = *request.add_overrides();
  flag.add_path("resume_command");
  flag.set_value("new --resume");
  EXPECT_EQ(ParseJobFile(request)->spec().resume_command().shell(), "new --resume");
}

TEST(Sweep, FillsInWhatNoShellWould) {
  const v1::JobSpec spec = FirstJob(R"(
command: [./train.sh, -c, $LR, '${LR}2', $LR2, $LR.$N]
resume_command: [./train.sh, --from, $LR]
outputs: [out-$LR]
checkpoint_dir: ckpt/${LR}
tags: {lr: $LR}
env: {RUN: $HOME$LR, KEPT: $$LR $HOME, BOTH: $N}
sweep: {LR: [1e-3], N: [$LR]}
)")
                               .spec;
  EXPECT_THAT(spec.command().args(),
              ElementsAre("./train.sh", "-c", "1e-3", "1e-32", "$LR2", "1e-3.$LR"));
  EXPECT_THAT(spec.resume_command().args(), ElementsAre("./train.sh", "--from", "1e-3"));
  EXPECT_EQ(spec.outputs(0), "out-1e-3");
  EXPECT_EQ(spec.checkpoint_dir(), "ckpt/1e-3");
  EXPECT_EQ(spec.tags().at("lr"), "1e-3");
  EXPECT_EQ(spec.env().at("RUN"), "${HOME}1e-3");
  EXPECT_EQ(spec.env().at("KEPT"), "$$LR $HOME");
  EXPECT_EQ(spec.env().at("N"), "$$LR");
  EXPECT_EQ(spec.env().at("BOTH"), "$$LR");
}

TEST(Sweep, LeavesAShellsScriptToThatShell) {
  for (const char* shell : {"sh, -c", "/bin/bash, -l, -c", "uv, run, bash, -eo, pipefail, -c"}) {
    const v1::Command command =
        FirstJob(absl::StrCat("{sweep: {N: [1]}, command: [", shell, ", echo $N, $N]}"))
            .spec.command();
    EXPECT_EQ(command.args(command.args_size() - 2), "echo $N") << shell;
    EXPECT_EQ(command.args(command.args_size() - 1), "1") << shell;
  }
}

TEST(Sweep, ChecksItsJobsAsFilledIn) {
  EXPECT_THAT(Parse("{command: x, outputs: [$D], sweep: {D: [../x]}}").status().message(),
              HasSubstr("inside the workdir"));
  EXPECT_THAT(Parse("{command: x, name: run-$N, sweep: {N: [1]}}").status().message(),
              HasSubstr("use `tags`"));
  std::string references;
  for (int i = 0; i < 50'000; ++i) references += "$N";
  const std::string bomb =
      absl::StrCat("{command: [", references, "], sweep: {N: [", std::string(1000, 'x'), "]}}");
  EXPECT_THAT(Parse(bomb).status().message(), HasSubstr("32 MiB"));
}

std::string Repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::string Numbers(int count) {
  std::string list;
  for (int i = 0; i < count; ++i) absl::StrAppend(&list, i, ",");
  return list;
}

TEST(Sweep, IsMeasuredInEveryFieldBeforeItIsExpanded) {
  const std::string grid =
      absl::StrCat(", sweep: {A: [", std::string(1000, 'x'), "], B: [", Numbers(1000), "]}}");
  for (const char* field :
       {"command: [x, @]", "command: x, resume_command: [x, @]", "command: x, outputs: [@]",
        "command: x, checkpoint_dir: @", "command: x, image: @", "command: x, python_env: @",
        "command: x, env: {V: @}", "command: x, tags: {t: @}"}) {
    const std::string text = absl::StrReplaceAll(field, {{"@", Repeated("$A", 40)}});
    EXPECT_THAT(Parse("{" + text + grid).status().message(), HasSubstr("32 MiB")) << field;
  }
  EXPECT_THAT(
      Parse(absl::StrCat("{command: [", Repeated("x,", 1001), "]", grid)).status().message(),
      HasSubstr("a million"));
  // A job has one of an axis's values, and not all of them.
  const std::string values = Repeated(std::string(200, 'x') + ",", 1000);
  EXPECT_TRUE(Parse(absl::StrCat("{command: x, sweep: {A: [", values, "]}}")).ok());
}

TEST(Sweep, GivesEachJobItsOwnSharedFolder) {
  const auto parse = [](std::string_view folder) {
    return Parse(absl::StrCat("{command: x, checkpoint_dir: '", folder,
                              "', sweep: {A: [1, 2], B: [1, 2], C: [1]}}"));
  };
  EXPECT_THAT(parse("/runs/").status().message(), HasSubstr("as in /runs/${A}/${B}"));
  EXPECT_FALSE(parse("/runs/$A").ok());
  EXPECT_TRUE(parse("/runs/${A}/${B}").ok());
  EXPECT_TRUE(parse("runs").ok());
}

TEST(JobFile, BoundsWhatAliasesAndOverridesExpandTo) {
  std::string merges = "x-0: &m0 {a: 1}\n";
  for (int i = 1; i < 20; ++i) {
    absl::StrAppend(&merges, "x-", i, ": &m", i, " {<<: [",
                    Repeated(absl::StrCat("*m", i - 1, ", "), 9), "]}\n");
  }
  EXPECT_THAT(Parse(merges).status().message(), HasSubstr("expand too far"));
  const std::string words = absl::StrCat("command: x\nx-w: &w ", Repeated("bf16,", 1000), "\n");
  EXPECT_THAT(
      Parse(absl::StrCat(words, "precision: [", Repeated("*w, ", 100), "]")).status().message(),
      HasSubstr("too long"));

  v1::ParseJobRequest request;
  for (int i = 0; i < 2000; ++i) {
    v1::Override& change = *request.add_overrides();
    change.add_path(absl::StrCat("k", i));
    change.set_value(absl::StrCat("[&a ", std::string(1000, 'x'), Repeated(", *a", 200), "]"));
  }
  EXPECT_THAT(ParseJobFile(request).status().message(), HasSubstr("16 MiB"));
}

TEST(JobFile, ReplacesOnlyTheEntriesOfAMapThatItNames) {
  v1::ParseJobRequest request;
  request.set_text("env: {A: new, a: added}");
  const v1::JobSpec base = FirstJob("{command: x, env: {A: old, B: kept}}").spec;
  const v1::JobSpec spec = ParseJobFile(request, base).value().spec();
  using Entries = std::map<std::string, std::string>;
  EXPECT_EQ(Entries(spec.env().begin(), spec.env().end()),
            (Entries{{"A", "new"}, {"B", "kept"}, {"a", "added"}}));
}

TEST(JobSpec, IsHeldToWhatItsKeysDeclare) {
  const std::pair<const char*, const char*> cases[] = {
      {"restarts: 1001", "restarts must be from 0 to 1000, not 1001"},
      {"priority: -1000001", "priority must be from -1000000 to 1000000, not -1000001"},
      {"resources {nodes: -1}", "resources.nodes must be from 1 to 100000, not -1"},
      {"resources {memory_bytes: 70368744177665}", "resources.memory must be from 0 to 64TiB"},
      {"grace {nanos: -1}", "grace must be from 0s to 24h"},
      {"time_limit {}", "time_limit must be from 1s to 365d, or `never`"},
      {"hang_timeout {seconds: 5} never_hung: true", "hang_timeout must be a duration or `never`"},
      {"launch: 'per_gpu'", "launch must be per-gpu, per-node or single"},
      {"precision: 'half'", "precision must list bf16, fp16 or fp32"},
      {"precision: ['bf16', 'bf16']", "precision lists \"bf16\" twice"},
      {"resources {gpus: 1 vendors: 'cpu'}", "resources.vendors must list nvidia, amd or intel"},
      {"resources {fp8: true}", "resources.fp8 is for GPU jobs"},
      {"tags {key: 'a' value: '\\n'}", "tags.a must be one line"},
      {"env {key: 'RANK'}", "env.RANK is set by Muster"},
      {"after: 'a b'", "after must be a job's id or name"},
      {"inputs {path: '../a' source: '/a'}", "inputs must appear inside the workdir"},
      {"workdir {path: 'a'}", "workdir.path must be absolute"},
  };
  for (const auto& [fields, want] : cases) {
    v1::JobSpec spec = FirstJob("command: x").spec;
    ASSERT_TRUE(google::protobuf::TextFormat::MergeFromString(fields, &spec)) << fields;
    const SpecProblem found = FindProblem(spec).value_or(SpecProblem{"nothing", "is wrong"});
    EXPECT_THAT(found.field + " " + found.problem, testing::StartsWith(want));
  }
}

TEST(JobSpec, GetsTheDefaultsOfOnlyTheKeysThatItLeavesOut) {
  v1::JobSpec spec = FirstJob("{trainer: {data: a.txt}, repick: when_better}").spec;
  FillInKeyDefaults(spec);
  EXPECT_EQ(spec.precision_guard(), "steer");
  EXPECT_EQ(spec.repick(), "when_better");
  EXPECT_FALSE(spec.trainer().has_batch_size());
  EXPECT_FALSE(FindProblem(spec));
}

TEST(JobSpec, OffersTheModesThatTheProgramsKnow) {
  std::map<std::string, std::vector<std::string_view>> choices;
  ForEachKey({}, [&](const std::string& path, const SpecKey& key, const auto& /*block*/) {
    choices[path] = key.Choices();
  });
  EXPECT_THAT(choices["launch"], testing::UnorderedElementsAreArray(kApiWords<LaunchMode>));
  EXPECT_THAT(choices["precision_guard"], testing::UnorderedElementsAreArray(kApiWords<GuardMode>));
}

TEST(JobSpec, BoundsWhatWasLeftOut) {
  const auto is_valid = [](const std::string& path, const std::string& rule, int entries) {
    v1::JobSpec spec = FirstJob("command: x").spec;
    auto& left_out = *spec.mutable_workdir()->mutable_left_out();
    for (int i = 0; i < entries; ++i) left_out[absl::StrCat(path, i)] = rule;
    return !FindProblem(spec);
  };
  EXPECT_TRUE(is_valid("a", ".gitignore", 256));
  EXPECT_FALSE(is_valid("a", ".gitignore", 257));
  EXPECT_FALSE(is_valid("a", std::string(200, 'x'), 50));
  EXPECT_FALSE(is_valid("../a", ".gitignore", 1));
  EXPECT_FALSE(is_valid("a", "\033[2J", 1));
}

}  // namespace
}  // namespace muster
