#include "trainer/probe/probe.h"

#include <gtest/gtest.h>

#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace muster {
namespace {

using Json = nlohmann::json;
using enum Precision;
using Trouble = std::function<void(MatmulBenchmark::Trial&)>;

// Stands in for the hardware. It reports times without spending them.
struct StandIn : MatmulBenchmark {
  std::string Kind() const override { return "cuda"; }

  Trial Multiply(Precision precision, int size, int repeats) override {
    if (poisoned) throw std::runtime_error("an earlier error ruined the context");
    const double gflops = precision == kFp32 ? fp32_gflops : fp32_gflops * speedup;
    Trial trial = {.seconds = 2 * std::pow(size, 3) * repeats / gflops / 1e9, .error = 1e-3};
    if (spent += trial.seconds; spent > 3) throw std::runtime_error("the probe takes too long");
    if (size != std::exchange(last_size[static_cast<int>(precision)], size)) trial.seconds += 1;
    if (precision == troubled && trouble && ++calls > calls_before_trouble) {
      poisoned = true;
      trouble(trial);
      poisoned = false;
    }
    return trial;
  }

  double fp32_gflops = 50'000;
  double speedup = 14;
  Precision troubled = kBf16;
  Trouble trouble;
  int calls_before_trouble = 0;

  int calls = 0;
  int last_size[3] = {};  // A new size first loads its kernel, which takes a second.
  double spent = 0;
  bool poisoned = false;
};

Json ReportOf(const StandIn& device) {
  const ProbeReport report = Probe([&] { return std::make_unique<StandIn>(device); });
  Json json = Json::parse(report.json);
  EXPECT_EQ(report.measured, !json.contains("error"));
  return json;
}

TEST(Probe, FitsTheWorkToEachPrecisionsSpeed) {
  const struct {
    double fp32_gflops, speedup;
    int fp32_size, bf16_size;
  } cases[] = {{50'000, 14, 4096, 8192}, {20, 0.01, 512, 128}};
  for (const auto& c : cases) {
    StandIn device;
    device.fp32_gflops = c.fp32_gflops;
    device.speedup = c.speedup;
    Json precisions = ReportOf(device).at("precisions");
    EXPECT_EQ(precisions["fp32"]["size"], c.fp32_size);
    EXPECT_EQ(precisions["bf16"]["size"], c.bf16_size);
    EXPECT_EQ(precisions["bf16"]["gflops"].size(), 5);
    for (const double gflops : precisions["bf16"]["gflops"]) {
      EXPECT_NEAR(gflops / c.fp32_gflops, c.speedup, 1e-9);
    }
  }
}

TEST(Probe, OnePrecisionsTroubleSparesTheOthers) {
  const std::pair<Trouble, const char*> cases[] = {
      {[](auto&) { throw std::runtime_error("no \xff kernel\nbacktrace"); }, "kernel"},
      {[](auto&) { std::abort(); }, "signal 6"},
      {[](auto&) { std::_Exit(3); }, "exited with code 3"},
      {[](auto& trial) { trial.error = NAN; }, "not finite"},
      {[](auto& trial) { trial.error = 0.5; }, "off by 0.5"},
  };
  for (const auto& [trouble, problem] : cases) {
    for (const int calls_before_trouble : {0, 22}) {  // At first sight, and amid the rounds.
      SCOPED_TRACE(problem);
      StandIn device;
      device.trouble = trouble;
      device.calls_before_trouble = calls_before_trouble;
      Json precisions = ReportOf(device).at("precisions");
      EXPECT_EQ(precisions["bf16"]["correct"], false);
      EXPECT_NE(precisions["bf16"].value("problem", "").find(problem), std::string::npos);
      EXPECT_EQ(precisions["fp16"]["correct"], true);
      EXPECT_EQ(precisions["fp32"]["correct"], true);
    }
  }
}

TEST(Probe, BlamesNoPrecisionForWhatIsNotItsArithmetic) {
  const std::tuple<Precision, Trouble, const char*> cases[] = {
      {kBf16, [](auto&) { throw std::runtime_error("CUDA out of memory"); }, "CUDA out of memory"},
      {kBf16, [](auto&) { std::raise(SIGKILL); }, "signal 9"},
      {kFp32, [](auto&) { throw std::runtime_error("no kernel image"); }, "no kernel image"},
  };
  for (const auto& [precision, trouble, error] : cases) {
    StandIn device;
    device.troubled = precision;
    device.trouble = trouble;
    const Json report = ReportOf(device);
    EXPECT_NE(report.value("error", "").find(error), std::string::npos) << report;
    EXPECT_FALSE(report.contains("precisions"));
  }
}

}  // namespace
}  // namespace muster
