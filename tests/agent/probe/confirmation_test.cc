#include "agent/hardware/probe/confirmation.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "agent/hardware/probe/verdicts.h"
#include "tests/agent/probe/reports.h"

namespace muster {
namespace {

v1::Device Judged(v1::Device device, const v1::Measurement& measurement) {
  ApplyMeasurement(measurement, device);
  return device;
}

TEST(MeasureUntilSure, ChangesAVerdictOnlyWhenTwoRunsAgree) {
  const std::string uneven = Report(Steady(25), Steady(800), Rounds({100, 100, 30, 100, 100}));
  const std::string wrong = Report(kWrong, Steady(800));
  const std::string broken = Report(Steady(800), Steady(800), kWrong);
  const struct {
    const char* name;
    v1::Device device;
    std::vector<std::string> runs;  // Exactly those that it must ask for.
    const char* precisions;
    int warnings = 0;
    bool fault = false;
  } cases[] = {
      {"as the rules say", A100(), {Healthy()}, "bf16 fp16 fp32"},
      {"slow twice", A100(), {SlowBf16(), SlowBf16()}, "fp16 fp32"},
      {"slow once", A100(), {SlowBf16(), Healthy()}, "bf16 fp16 fp32"},
      {"slow, then no run", A100(), {SlowBf16(), kCouldNotRun}, "bf16 fp16 fp32"},
      {"slow, with hiccups", A100(), {uneven, SlowBf16(), uneven, SlowBf16()}, "fp16 fp32"},
      {"never even", A100(), {uneven, uneven, uneven}, "bf16 fp16 fp32"},
      {"wrong twice", A100(), {wrong, wrong}, "fp16 fp32"},
      {"wrong once", A100(), {wrong, Healthy()}, "bf16 fp16 fp32", 1},
      {"fp32 wrong twice", A100(), {broken, broken}, "bf16 fp16 fp32", 0, true},
      {"fp32 wrong once", A100(), {broken, Healthy()}, "bf16 fp16 fp32", 1},
      {"unknown, fast twice", Unidentified(), {Healthy(), Healthy()}, "bf16 fp16 fp32"},
      {"unknown, fast once", Unidentified(), {Healthy(), SlowBf16()}, "fp16 fp32"},
      {"unknown, right once", Unidentified(), {Healthy(), wrong}, "fp16 fp32", 1},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    size_t asked = 0;
    const auto run = [&] { return ParseProbeReport(c.runs.at(asked++)); };
    const v1::Device device = Judged(c.device, MeasureUntilSure(c.device, run).value());
    EXPECT_EQ(asked, c.runs.size());
    EXPECT_EQ(Precisions(device), c.precisions);
    EXPECT_EQ(device.warnings_size(), c.warnings);
    EXPECT_EQ(!device.fault().empty(), c.fault);
  }
}

// A badly shared machine. Each round runs at 50 to 100% of the true speed, each trial loses up to
// 20% more, and one trial in ten stalls for 2 to 10 times its length. As in the trainer, a round
// keeps the better of two trials.
class NoisyMachine {
 public:
  explicit NoisyMachine(double bf16_speedup) : speedup_(bf16_speedup) {}

  v1::Measurement Run() {
    std::vector<double> bf16, fp32;
    for (int round = 0; round < 5; ++round) {
      const double load = Uniform(0.5, 1);
      bf16.push_back(100 * speedup_ * load * BetterOfTwo());
      fp32.push_back(100 * load * BetterOfTwo());
    }
    return Parsed(Report(Rounds(bf16), Rounds(fp32), Rounds(fp32)));
  }

 private:
  // Not the standard distributions, whose output differs between libraries.
  double Uniform(double low, double high) {
    return low + (high - low) * std::ldexp(random_(), -32);
  }
  double Trial() {
    const double speed = Uniform(0.8, 1);
    return Uniform(0, 1) < 0.1 ? speed / Uniform(2, 10) : speed;
  }
  double BetterOfTwo() { return std::max({Trial(), Trial()}); }

  double speedup_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

TEST(MeasureUntilSure, NoiseNeverInventsAChangeAndRarelyHidesOne) {
  constexpr int kProbes = 2000;
  const struct {
    const char* name;
    v1::Device device;
    double speedup;
    bool native;
    int allowed_mistakes;
  } cases[] = {
      {"native, no faster than fp32", A100(), 1, true, 0},
      {"native, a little slower", A100(), 0.8, true, 0},
      {"unknown, no faster than fp32", Unidentified(), 1, false, 0},
      {"unknown, a little faster", Unidentified(), 1.25, false, 0},
      // When in doubt, the rules stand.
      {"emulated after all", A100(), 0.3, false, kProbes / 400},
      {"unknown, with matrix units", Unidentified(), 4, true, kProbes / 400},
  };
  int mistakes_of_one_round = 0;
  for (const auto& c : cases) {
    NoisyMachine machine(c.speedup);
    const auto run = [&]() -> absl::StatusOr<v1::Measurement> { return machine.Run(); };
    int mistakes = 0;
    for (int i = 0; i < kProbes; ++i) {
      const v1::Device device = Judged(c.device, MeasureUntilSure(c.device, run).value());
      mistakes += (device.precisions(0) == "bf16") != c.native;
      const v1::MeasuredPrecision& bf16 = device.measurement().precisions().at("bf16");
      mistakes_of_one_round += c.native && bf16.lowest_speedup() <= kClearlySlower;
    }
    EXPECT_LE(mistakes, c.allowed_mistakes) << c.name;
    RecordProperty(c.name, mistakes);
  }
  EXPECT_GT(mistakes_of_one_round, 100) << "this noise is too mild to prove anything";
  RecordProperty("one round", mistakes_of_one_round);
}

}  // namespace
}  // namespace muster
