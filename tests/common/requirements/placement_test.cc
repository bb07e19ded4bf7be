// From a job file and the nodes' reports to a place or a refusal.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "coordinator/core/scheduling/admission.h"
#include "coordinator/core/scheduling/hardware.h"
#include "coordinator/core/spec/job_file.h"
#include "tests/coordinator/nodes.h"

namespace muster {
namespace {

using scheduler::FleetView;
using ::testing::AllOf;
using ::testing::HasSubstr;

const DeviceFacts kP100 = {Vendor::kNvidia, "6.0"};
const DeviceFacts kArc = {Vendor::kIntel, "", 0x56a0};
constexpr std::string_view kWantsTorch = "requires: {python: torch}";

struct Machine {
  v1::Node node;

  explicit Machine(const std::vector<DeviceFacts>& gpus) : node(MakeNode("", gpus)) {}

  Machine& With(const std::function<void(v1::Node&)>& change) {
    change(node);
    return *this;
  }
  Machine& Cuda(const char* version) {
    return With([&](auto& n) { n.set_cuda_version(version); });
  }
  Machine& Rocm(const char* version) {
    return With([&](auto& n) { n.set_rocm_version(version); });
  }
  Machine& Python(const std::map<std::string, std::string>& packages,
                  const std::vector<std::string>& kernels = {}, const char* name = "") {
    v1::Python& python = *node.add_pythons();
    python.set_name(name);
    python.set_version("3.10.4");
    python.mutable_packages()->insert(packages.begin(), packages.end());
    python.mutable_torch_archs()->Add(kernels.begin(), kernels.end());
    return *this;
  }
  Machine& Torch(const char* version, const std::vector<std::string>& kernels = {}) {
    return Python({{"torch", version}}, kernels);
  }
};

// "n1:0" for the second node's first GPU; else why the job waits or is refused. It asks for one
// GPU and runs a shell script unless `file` says otherwise.
std::string Outcome(std::vector<Machine> machines, std::string_view file) {
  scheduler::Fleet fleet;
  for (Machine& machine : machines) {
    machine.node.set_name(absl::StrCat("n", fleet.nodes().size()));
    fleet.Put(IdleNode(machine.node, fleet));
  }
  std::string text = absl::StrCat(file, "\n");
  if (!absl::StrContains(text, "resources:")) text += "resources: {gpus: 1}\n";
  if (!absl::StrContains(text, "command:") && !absl::StrContains(text, "trainer:")) {
    text += "command: ./go.sh\n";
  }
  v1::ParseJobRequest request;
  request.set_text(text);
  const auto parsed = ParseJobFile(request);
  const auto job = parsed.ok() ? Admit(parsed->spec(), fleet, {}, false) : parsed.status();
  if (!job.ok()) return std::string(job.status().message());
  const auto placement = FindPlacement(FleetView::AsItIs(fleet), ShapeOf(job->spec));
  if (!placement) {
    const auto why = Describe(Explain(scheduler::FleetView::AsItIs(fleet), ShapeOf(job->spec)));
    return "waits: " + why.obstacles(0).reason();
  }
  const scheduler::Share& share = placement->shares.front();
  return absl::StrCat("n", share.node, ":", absl::StrJoin(share.gpus, ","));
}

// The job is refused by the first machine alone, and goes to the second when that has joined.
void ExpectRouted(const Machine& bad, const Machine& good, std::string_view file,
                  std::string_view reason, std::string_view hint) {
  SCOPED_TRACE(file);
  EXPECT_THAT(Outcome({bad}, file), AllOf(HasSubstr("no node can run"), HasSubstr(reason),
                                          HasSubstr(absl::StrCat("hint: ", hint))));
  EXPECT_EQ(Outcome({bad, good}, file), "n1:0");
}

TEST(Requirements, IntelNeedsTorch26) {
  const Machine old = Machine({kArc}).Torch("2.5.1+xpu");
  ExpectRouted(old, Machine({kArc}).Torch("2.10.0+xpu"),
               R"(requires: {python: ["torch>=2.6; vendor == 'intel'"]})",
               "has torch 2.5.1+xpu, and the job needs >=2.6", "on n0, install torch>=2.6");
  ExpectRouted(old, Machine({kArc}).Torch("2.6.0a0+xpu"), kWantsTorch,
               "has torch 2.5.1+xpu, and Intel GPUs need >=2.6", "on n0, install torch>=2.6");
}

TEST(Requirements, AConditionBindsOneVendor) {
  const auto* file = R"(requires: {python: ["bitsandbytes>=0.48.3; vendor == 'amd'"]})";
  const Machine old = Machine({kMi210}).Python({{"bitsandbytes", "0.48.2"}});
  ExpectRouted(old, Machine({kMi210}).Python({{"BitsAndBytes", "0.48.10"}}), file,
               "has bitsandbytes 0.48.2, and the job needs >=0.48.3", "on n0, install");
  EXPECT_EQ(Outcome({old, Machine({kA100})}, file), "n1:0");
  EXPECT_EQ(Outcome({Machine({kMi210, kA100}).Python({})}, file), "n0:1");
}

TEST(Requirements, CudaAndRocmBindTheirOwnVendors) {
  const auto* file = "requires: {cuda: 11.8, rocm: '>=6.0'}";
  ExpectRouted(Machine({kA100}).Cuda("11.4"), Machine({kA100}).Cuda("12.0"), file,
               "has CUDA 11.4, and the job needs >=11.8",
               "on n0, install a driver for CUDA >=11.8");
  ExpectRouted(Machine({kMi210}).Rocm("5.7.1-98"), Machine({kMi210}).Rocm("6.0.0"), file,
               "has ROCm 5.7.1, and the job needs >=6.0", "on n0, install ROCm >=6.0");
  EXPECT_THAT(Outcome({Machine({kMi210})}, file), HasSubstr("has no known ROCm version"));
  EXPECT_THAT(Outcome({Machine({kT4}).With([](auto& n) { n.set_driver_version("470.82"); })}, file),
              HasSubstr("has CUDA 11.4"));
  EXPECT_EQ(Outcome({Machine({kArc})}, file), "n0:0");
  EXPECT_EQ(Outcome({Machine({kA100}).Cuda("11.4")}, absl::StrCat(file, "\nresources: {}")), "n0:");
}

TEST(Requirements, TorchNeedsKernelsForTheCard) {
  const std::vector<std::string> recent = {"sm_75", "sm_80", "compute_90"};
  ExpectRouted(Machine({kP100}).Torch("2.8.0+cu128", recent),
               Machine({kP100}).Torch("2.8.0+cu126", {"sm_60"}), kWantsTorch,
               "has torch 2.8.0+cu128, which has no sm_60 kernels, only sm_75 sm_80 compute_90",
               "on n0, install a torch built with sm_60 kernels");
  EXPECT_EQ(Outcome({Machine({kP100, kT4}).Torch("2.8.0+cu128", recent)}, kWantsTorch), "n0:1");
  // This card has no 16 bits either, which is not what stops the job.
  EXPECT_THAT(Outcome({Machine({kGtx1080}).Torch("2.8.0+cu128", recent)}, kWantsTorch),
              HasSubstr("no sm_61 kernels"));
  const Machine amd = Machine({kMi210}).Torch("2.8.0+rocm6.4", {"gfx942"});
  EXPECT_THAT(Outcome({amd}, kWantsTorch), HasSubstr("no gfx90a kernels"));
  EXPECT_EQ(Outcome({amd}, "command: HSA_OVERRIDE_GFX_VERSION=9.4.2 torchrun a.py"), "n0:0");
}

TEST(Requirements, TorchNeedsADriverOfItsMajorVersion) {
  ExpectRouted(Machine({kA100}).Cuda("11.8").Torch("2.5.1+cu124"),
               Machine({kA100}).Cuda("12.0").Torch("2.5.1+cu124"), kWantsTorch,
               "built for CUDA 12.4, and a driver that serves only CUDA 11.8",
               "on n0, install a driver for CUDA 12, or a torch built for CUDA 11");
}

TEST(Requirements, MemoryAndDiskMustBeThere) {
  const auto with = [](int gpu_gib, int disk_gib) {
    return Machine({kT4}).With([&](v1::Node& node) {
      node.mutable_devices(0)->set_memory_bytes(gpu_gib * kGiB);
      node.set_disk_bytes(disk_gib * kGiB);
    });
  };
  const auto* file = "resources: {gpus: 1, gpu_memory: 16GiB, disk: 50GiB}";
  ExpectRouted(with(12, 60), with(15, 60), file, "has only 12 GiB",
               "a smaller `resources.gpu_memory`");
  ExpectRouted(with(15, 20), with(15, 50), file, "free disk: 20 GiB", "a smaller `resources.disk`");
  EXPECT_THAT(Outcome({with(15, 20), with(15, 30)}, file), HasSubstr("free disk: at most 30 GiB"));
}

TEST(Requirements, ArchitectureModelAndFp8) {
  const auto named = [](const DeviceFacts& gpu, const char* model, bool fp8 = false) {
    return Machine({gpu}).With([&](v1::Node& node) {
      node.mutable_devices(0)->set_model(model);
      node.mutable_devices(0)->set_fp8(fp8);
    });
  };
  const Machine a100 = named(kA100, "NVIDIA A100-SXM4");
  const Machine a10 = named({Vendor::kNvidia, "8.6"}, "NVIDIA A10");
  ExpectRouted(a100, Machine({kMi210}), "resources: {gpus: 1, arch: {NVIDIA: [8.6, 9.0]}}",
               "has architecture 8.0, and the job needs 8.6,9.0", "a wider `resources.arch`");
  ExpectRouted(a100, a10, "resources: {gpus: 1, models: 'a10, L4'}", "is not model a10 or L4",
               "leaving out `resources.models`");
  ExpectRouted(a10, a100, "resources: {gpus: 1, exclude_models: [A10]}", "is excluded as A10",
               "leaving out `resources.exclude_models`");
  ExpectRouted(a100, named({Vendor::kNvidia, "8.9"}, "L4", true), "resources: {gpus: 1, fp8: true}",
               "has no native fp8", "leaving out `resources.fp8`");
}

TEST(Requirements, PythonEnvChoosesThePython) {
  const Machine two = Machine({kA100}).Python({}).Python({{"peft", "0.12"}}, {}, "tune");
  EXPECT_THAT(Outcome({two}, "requires: {python: peft}"),
              AllOf(HasSubstr("has no peft, and the job needs it"),
                    HasSubstr("hint: `python_env: tune` would start it now on n0")));
  EXPECT_EQ(Outcome({two}, "requires: {python: peft}\npython_env: tune"), "n0:0");
  EXPECT_THAT(Outcome({two}, "python_env: tuen"), HasSubstr("no Python named tuen, only tune"));
  EXPECT_THAT(Outcome({two}, "requires: {python: 3.11}"),
              HasSubstr("has python 3.10.4, and the job needs >=3.11"));
  EXPECT_THAT(Outcome({two}, "requires: {python: \"peft; vendor == 'cpu'\"}\nresources: {}"),
              HasSubstr("has no peft"));
}

TEST(Requirements, UnknownFactsStopOnlyJobsThatAskedAboutThem) {
  const Machine pending = Machine({kA100}).With([](auto& n) { n.set_pythons_pending(true); });
  const Machine broken = Machine({kA100}).With([](auto& n) { n.add_pythons()->set_error("hung"); });
  EXPECT_EQ(Outcome({pending}, kWantsTorch),
            "waits: is on a node that is still listing its packages");
  EXPECT_THAT(Outcome({broken}, kWantsTorch), HasSubstr("could not be inspected: hung"));
  EXPECT_THAT(Outcome({Machine({kA100})}, kWantsTorch), HasSubstr("has no Python on its PATH"));
  for (const Machine& machine : {pending, broken, Machine({kA100})}) {
    EXPECT_EQ(Outcome({machine}, "command: torchrun a.py"), "n0:0");
    EXPECT_EQ(Outcome({machine}, "requires: {python: \"a; vendor == 'amd'\"}"), "n0:0");
  }
}

TEST(Requirements, APlainCommandImpliesTheNodesTorch) {
  Machine p100 = Machine({kP100}).Python({{"torch", "2.8.0+cu128"}, {"jax", "0.5"}}, {"sm_80"});
  for (const char* file :
       {"command: python a.py", "command: A=1 exec torchrun a.py", "command: [python3, a.py]",
        "command: [sh, -c, accelerate launch a.py]"}) {
    EXPECT_THAT(Outcome({p100}, file), HasSubstr("no sm_60 kernels")) << file;
  }
  for (const char* file :
       {"command: .venv/bin/python a.py", "command: . env/bin/activate && python a.py",
        "command: PATH=/x python a.py", "command: python a.py\nenv: {PYTHONPATH: /x}",
        "command: python -m venv v && v/bin/pip install torch",
        "command: python a.py\nrequires: {python: jax}",
        "trainer: {data: a.txt}\nrequires: {python: torch}"}) {
    EXPECT_EQ(Outcome({p100}, file), "n0:0") << file;
  }
  p100.node.set_simulated(true);
  EXPECT_EQ(Outcome({p100}, "command: torchrun a.py"), "n0:0");
}

TEST(Requirements, ATorchForOtherHardwareRefusesOnlyJobsThatSurelyUseIt) {
  const Machine cpu = Machine({kA100}).Torch("2.8.0+cpu");
  const Machine cuda = Machine({kA100}).Torch("2.8.0+cu126");
  for (const char* file :
       {"requires: {python: torch}", "command: python -m torch.distributed.run a"}) {
    ExpectRouted(cpu, cuda, file, "has torch 2.8.0+cpu, which is built for the CPU alone",
                 "on n0, install a torch built for CUDA");
  }
  EXPECT_EQ(Outcome({cpu}, "command: python a.py"), "n0:0");
  EXPECT_EQ(Outcome({cpu, cuda}, "command: python a.py"), "n1:0");
  EXPECT_EQ(Outcome({Machine({kMi210, kT4}).Torch("2.8.0+cu126")}, "command: python a.py"), "n0:1");
  EXPECT_EQ(Outcome({cuda}, "command: torchrun a.py\nresources: {}"), "n0:");
}

TEST(Requirements, MistakesInAFileGetTheirLine) {
  const std::pair<std::string, const char*> cases[] = {
      {"requires:\n  python:\n  - a\n  - torch=2",
       "line 4: `requires.python` cannot take \"torch=2\""},
      {"requires:\n  python: [a>=1,<2]", "quotes around a requirement that holds a comma"},
      {"requires:\n  cuda: new", "line 2: `requires.cuda` must be a version"},
      {"requires:\n  cuda: >=11.8", "a bound needs quotes"},
      {"requires:\n  cuda: !=12.0", "line 2: `requires.cuda` is empty"},
      {"requires: [torch]", "takes cuda, rocm and python"},
      {"requires: {python: " + std::string(257, 'a') + "}", "at most 256 bytes"},
      {"python_env: /opt/a:b/python", "line 1: `python_env`"},
      {"python_env: a\ntrainer: {data: a.txt}", "`python_env` is for commands"},
      {"resources: {gpus: 1, arch: 8.0}", "is given per vendor"},
      {"resources:\n  gpus: 1\n  arch:\n    amd: 8.0", "line 4: `resources.arch.amd` must bound"},
      {"resources: {gpus: 1, arch: {intel: xe}}", "is not nvidia or amd"},
      {"resources: {gpus: 1, models: '*'}", "needs words"},
      {"resources: {fp8: true}", "`resources.fp8` is for GPU jobs"}};
  for (const auto& [file, want] : cases) EXPECT_THAT(Outcome({}, file), HasSubstr(want)) << file;
  EXPECT_EQ(Outcome({Machine({kT4}).Python({{"a", "1"}, {"b", "2"}})},
                    "requires:\n  python: |\n    # Pinned.\n    a==1  # Why.\n\n    B\n"),
            "n0:0");
}

TEST(Requirements, ASpecFromTheApiIsCheckedToo) {
  const auto refusal = [](const std::function<void(v1::JobSpec&)>& change) {
    v1::JobSpec spec = MakeSpec(1);
    change(spec);
    return std::string(Admit(spec, {}, {}, /*wait_for_hardware=*/true).status().message());
  };
  EXPECT_EQ(refusal([](auto& s) { s.mutable_requirements()->set_cuda("12"); }), "");
  EXPECT_THAT(refusal([](auto& s) { s.mutable_requirements()->set_rocm(">"); }),
              HasSubstr("`requires.rocm`"));
  EXPECT_THAT(refusal([](auto& s) { s.mutable_requirements()->add_python(""); }),
              HasSubstr("`requires.python`"));
  EXPECT_THAT(refusal([](auto& s) { (*s.mutable_resources()->mutable_arch())["x"] = "1"; }),
              HasSubstr("`resources.arch.x`"));
  EXPECT_THAT(refusal([](auto& s) {
                for (int i = 0; i < 33; ++i) s.mutable_resources()->add_exclude_models("T4");
              }),
              HasSubstr("limit of 32"));
}

}  // namespace
}  // namespace muster
