#include "agent/hardware/probe/verdicts.h"

#include <gmock/gmock.h>

#include "tests/agent/probe/reports.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(ApplyMeasurement, AmendsTheRulesOnlyOnClearEvidence) {
  const v1::Device bf16_cpu = ClassifyDevice({.cpu_flags = {"amx_bf16"}}, "Xeon");
  const struct {
    const char* name;
    v1::Device device;
    std::string report;
    const char* precisions;
    const char* bf16_reason;
  } cases[] = {
      {"healthy", A100(), Healthy(), "bf16 fp16 fp32", "tensor cores"},
      {"as fast as fp32", A100(), Report(Steady(90), Steady(90)), "bf16 fp16 fp32", "tensor cores"},
      {"slow", A100(), SlowBf16(), "fp16 fp32",
       "ran bf16 at 0.25 times its fp32 speed when measured (25 GFLOPS against 100 GFLOPS)"},
      {"slow but for one round", A100(), Report(Rounds({25, 25, 70, 25, 25}), Steady(800)),
       "bf16 fp16 fp32", "tensor cores"},
      {"wrong", A100(), Report(kWrong, kWrong), "fp32",
       "gave wrong results in bf16 when measured: NaNs"},
      {"crashes", A100(), Report(kCrashed, Steady(800)), "fp16 fp32",
       "failed to multiply in bf16 when measured: signal 6"},
      {"slow CPU", bf16_cpu, SlowBf16(), "fp32", "0.25 times"},
      {"denied by the rules", Nvidia("7.5", "T4"), Healthy(), "fp16 fp32", "would emulate"},
      {"unknown and fast", Unidentified(), Healthy(), "bf16 fp16 fp32", "8.00 times"},
      {"unknown, a little faster", Unidentified(), Report(Steady(140), Steady(200)), "fp16 fp32",
       "1.40 times"},
      {"unknown, fast but for one round", Unidentified(),
       Report(Rounds({800, 140, 800, 800, 800}), Steady(100)), "fp32", "in every round"},
      {"unknown, fast and wrong", Unidentified(), Report(kWrong, kCrashed), "fp32", "NaNs"},
      {"unknown CPU", Unidentified(Cpu()), Healthy(), "bf16 fp32", "8.00 times"},
      {"could not run", A100(), kCouldNotRun, "bf16 fp16 fp32", "tensor cores"},
  };
  for (auto c : cases) {
    SCOPED_TRACE(c.name);
    ApplyMeasurement(Parsed(c.report), c.device);
    EXPECT_EQ(Precisions(c.device), c.precisions);
    EXPECT_THAT(c.device.precision_reasons().at("bf16"), HasSubstr(c.bf16_reason));
    EXPECT_EQ(c.device.measurement().runs(), 1);
    EXPECT_EQ(c.device.fault(), "");
  }
}

TEST(ApplyMeasurement, WrongFp32IsAFaultAndNoYardstick) {
  v1::Device device = A100();
  ApplyMeasurement(Parsed(Report(Steady(100), Steady(100), kWrong)), device);
  EXPECT_EQ(device.fault(), "gave wrong results in fp32 when measured: NaNs");
  EXPECT_EQ(Precisions(device), "bf16 fp16 fp32");
}

TEST(FlagSlowTwins, FlagsOnlyACardThatTrailsItsOwnModelInEveryPrecision) {
  v1::Node node;
  const auto add = [&node](v1::Device device, const std::string& report) {
    device.set_index(node.devices_size());
    ApplyMeasurement(Parsed(report), device);
    *node.add_devices() = device;
  };
  const std::string slow = Report(Steady(300), Steady(300), Steady(40));
  v1::Device slice = A100();
  slice.set_parent_id("GPU-1");
  add(A100(), slow);
  add(A100(), Healthy());
  add(A100(), Report(Steady(650), Steady(650), Steady(80)));
  add(A100(), Report(Steady(800), Steady(800), Steady(40)));
  add(A100(), kCouldNotRun);
  add(Nvidia("8.0", "A30"), slow);
  add(slice, slow);
  FlagSlowTwins(node);
  FlagSlowTwins(node);
  EXPECT_THAT(node.devices(0).warnings(),
              ElementsAre(HasSubstr("40% of the speed of its twin, GPU 1 (40 GFLOPS against 100")));
  for (int i = 1; i < node.devices_size(); ++i) {
    EXPECT_THAT(node.devices(i).warnings(), IsEmpty()) << i;
  }
}

TEST(ParseOverride, RefusesAnyOtherShape) {
  for (const char* text : {"", ":", "=", "0:bf16", "bf16=off", ":bf16=off", " :bf16=off", "0:=off",
                           "0:fp8=native", "0:bf16=", "0:bf16=yes", "0=bf16:off", "all:fp32=off"}) {
    EXPECT_FALSE(ParseOverride(text)) << text;
  }
  EXPECT_FALSE(ParseOverride(std::string(300, 'x').append(":bf16=off")));
}

TEST(ApplyOverride, ChangesTheDevicesThatItNames) {
  v1::Node rig;
  const auto add = [&rig](v1::Device device, const char* id, int index) {
    device.set_id(id);
    device.set_index(index);
    *rig.add_devices() = device;
  };
  add(Nvidia("7.5", "Tesla T4"), "GPU-ab", 0);
  add(Nvidia("7.5", "Tesla T4"), "GPU-cd", 1);
  add(ClassifyDevice({.vendor = Vendor::kAmd, .arch = "gfx906"}, "MI50"), "amd-0000:03:00.0", 0);
  add(Cpu(), "cpu", 0);
  const std::pair<const char*, const char*> cases[] = {
      {"all", "++++"},    {"CPU", "---+"},      {"0", "+-+-"},     {"1", "-+--"},
      {"amd:0", "--+-"},  {"tesla t4", "++--"}, {"Tesla", "----"}, {"amd-0000:03:00.0", "--+-"},
      {"GPU-cd", "-+--"}, {"3", "----"}};
  for (const auto& [name, want] : cases) {
    v1::Node node = rig;
    const bool matched =
        ApplyOverride(ParseOverride(absl::StrCat(name, " : BF16 = Native\r")).value(), node);
    std::string got;
    for (const v1::Device& device : node.devices()) {
      got += device.precisions(0) == "bf16" ? '+' : '-';
    }
    EXPECT_EQ(got, want) << name;
    EXPECT_EQ(matched, got != "----") << name;
  }
}

TEST(ApplyOverride, SaysWhoDecidedAndKeepsFp32) {
  v1::Node node;
  *node.add_devices() = A100();
  ApplyOverride(ParseOverride("0:fp16=off").value(), node);
  ApplyOverride(ParseOverride("0:bf16=native").value(), node);
  ApplyOverride({.device = "0", .precision = Precision::kFp32, .native = false}, node);
  EXPECT_EQ(Precisions(node.devices(0)), "bf16 fp32");
  EXPECT_EQ(node.devices(0).precision_reasons().at("fp16"), "has fp16 turned off by the operator");
}

TEST(ParseProbeReport, ComparesEachRoundWithItsOwnFp32) {
  const v1::MeasuredPrecision bf16 =
      Parsed(Report(Rounds({200, 150, 400}), kCrashed, Rounds({100, 50, 100})))
          .precisions()
          .at("bf16");
  EXPECT_EQ(bf16.gflops(), 400);
  EXPECT_EQ(bf16.lowest_speedup(), 2);
  EXPECT_EQ(bf16.highest_speedup(), 4);
}

TEST(ParseProbeReport, RefusesWhatIsNoReport) {
  for (const std::string& text : std::vector<std::string>{
           "", "[1]", Healthy().substr(0, 90), R"({"version": 2, "error": "x"})",
           R"({"version": 1})", R"({"version": 1, "precisions": 7})", Report("null", Steady(1)),
           Report(Rounds({1, 1, 1}), Steady(1)), Report(Rounds({}), Steady(1)),
           Report(Steady(-1), Steady(1)), Report(Steady(1), Steady(1), Steady(0)),
           Report(Rounds({1}), Rounds({1}), Rounds({1})), Report(Steady(1), Steady(1), kCrashed),
           std::string(16000, '[')}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ParseProbeReport(text).status())) << text.substr(0, 200);
  }
}

}  // namespace
}  // namespace muster
