#include "agent/hardware/probe/prober.h"

#include <gmock/gmock.h>

#include <atomic>
#include <csignal>
#include <future>

#include "absl/strings/str_split.h"
#include "common/files/digest.h"
#include "common/os/host_lock.h"
#include "tests/agent/probe/reports.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Logs "MODEL PID", waits for as long as the file hang-MODEL exists, and prints the report.
constexpr char kStandIn[] = R"(echo "$MODEL $$" >> runs
while [ -e "hang-$MODEL" ]; do sleep 0.01; done
cat report)";

[[nodiscard]] bool Eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 30'000 && !condition(); ++i) absl::SleepFor(absl::Milliseconds(2));
  return condition();
}

class Probing : public testing::Test {
 protected:
  Probing() {
    SetTrainer(kStandIn);
    Write("report", Healthy());
    options_.environment = [](const v1::Device& device) {
      return Environment{{"PATH", CurrentEnvironment()["PATH"]}, {"MODEL", device.model()}};
    };
    options_.idle_time = absl::ZeroDuration();
  }

  fs::path Path(const std::string& name) const { return folder_.path() / name; }
  void Write(const std::string& name, const std::string& content) {
    fs::remove(Path(name));
    folder_.Append(name, content);
  }
  void SetTrainer(const std::string& script) {
    Write("trainer", "#!/bin/sh\ncd \"${0%/*}\"\n" + script + "\n");
    fs::permissions(Path("trainer"), fs::perms::owner_all);
    options_.trainer = Path("trainer");
  }

  // Locks are host-wide, so ids must not meet those of other test runs.
  v1::Device& Add(const std::string& model, v1::Device device = A100()) {
    device.set_model(model);
    device.set_id(RandomHex(8));
    return *node_.add_devices() = device;
  }

  std::vector<std::string> Log() const {
    return absl::StrSplit(ReadFile(Path("runs"), 1 << 20).value_or(""), absl::ByAnyChar(" \n"),
                          absl::SkipEmpty());
  }
  std::vector<std::string> Runs() const {
    const std::vector<std::string> log = Log();
    std::vector<std::string> models;
    for (size_t i = 0; i < log.size(); i += 2) models.push_back(log[i]);
    return models;
  }
  // The pid of the given run, counted from 1, once it has started.
  pid_t AwaitRun(size_t number) const {
    EXPECT_TRUE(Eventually([&] { return Runs().size() >= number; }));
    return std::stoi(Log().at(2 * number - 1));
  }
  static bool IsReaped(pid_t pid) { return ::kill(pid, 0) != 0; }

  std::future<absl::StatusOr<v1::Measurement>> Start(const v1::Device& device, int cancel = -1) {
    return std::async(std::launch::async, MeasureDevice, device, options_, cancel);
  }

  void Restart() {
    prober_.reset();
    changes_ = 0;
    prober_.emplace(options_, Path("cache"), [this] { ++changes_; });
  }
  void AwaitChanges(int count) {
    ASSERT_TRUE(Eventually([&] { return changes_ >= count; }));
  }

  ScratchFolder folder_;
  ProbeOptions options_;
  v1::Node node_;
  std::atomic<int> changes_ = 0;
  std::optional<Prober> prober_;
};

TEST_F(Probing, RunsAgainOnlyToConfirmAChange) {
  const v1::Device& gpu = Add("a");
  EXPECT_EQ(MeasureDevice(gpu, options_).value().precisions().at("bf16").gflops(), 800);
  EXPECT_EQ(Runs().size(), 1);
  Write("report", SlowBf16());
  EXPECT_EQ(MeasureDevice(gpu, options_).value().runs(), 2);
  EXPECT_EQ(Runs().size(), 3);
}

TEST_F(Probing, UnderstandsTheRealTrainer) {
  options_.trainer = SiblingProgram("muster-trainer");
  if (!fs::exists(options_.trainer)) GTEST_SKIP() << "muster-trainer is not built";
  options_.environment = [](const v1::Device&) { return Environment{{"MUSTER_DEVICE", "cpu"}}; };
  const v1::Measurement measurement = MeasureDevice(Add("cpu", Cpu()), options_).value();
  EXPECT_EQ(measurement.error(), "");
  EXPECT_EQ(measurement.precisions_size(), 3);
  for (const auto& [name, measured] : measurement.precisions()) {
    EXPECT_TRUE(measured.correct() && measured.gflops() > 0) << name;
  }
}

TEST_F(Probing, SaysWhyATrainerGaveNoMeasurement) {
  const v1::Device& gpu = Add("a");
  const std::pair<std::string, const char*> cases[] = {
      {absl::StrCat("echo '", kCouldNotRun, "'; exit 1"), "built without CUDA"},
      {"echo noise >&2; printf 'no \\377libtorch\\n' >&2; exit 127", "127: no \\x"},
      {"kill -KILL $$", "exit code 137"},
      {"yes | head -c 300000; yes | head -c 300000 >&2", "printed no report"},
      {R"(echo '{"version": 7}')", "version 7"},
      {R"(echo "$1 $MUSTER_PROBE_VENDOR $OMP_NUM_THREADS" >&2; exit 1)", "--probe nvidia 1"},
  };
  for (const auto& [script, want] : cases) {
    SetTrainer(script);
    EXPECT_THAT(MeasureDevice(gpu, options_).value().error(), HasSubstr(want));
  }
  SetTrainer("exec sleep 600");
  options_.timeout = absl::Milliseconds(200);
  EXPECT_THAT(MeasureDevice(gpu, options_).value().error(), HasSubstr("did not finish in 200ms"));
  options_.trainer = Path("missing");
  options_.timeout = absl::Minutes(1);
  EXPECT_THAT(MeasureDevice(gpu, options_).value().error(), HasSubstr("cannot start"));
}

TEST_F(Probing, AJobGetsItsLockAtOnceAndEndsTheProbe) {
  const v1::Device& gpu = Add("a");
  Write("hang-a", "");
  auto probe = Start(gpu);
  const pid_t trainer = AwaitRun(1);
  EXPECT_TRUE(IsHostLockHeld("probe/" + gpu.id()));
  const std::optional<Fd> job = TryHostLock("device/" + gpu.id());
  EXPECT_TRUE(job);
  EXPECT_TRUE(absl::IsCancelled(probe.get().status()));
  EXPECT_TRUE(IsReaped(trainer));
  // The script's own child holds the lock too, so this shows that the whole group is dead.
  EXPECT_TRUE(Eventually([&] { return !IsHostLockHeld("probe/" + gpu.id()); }));

  EXPECT_TRUE(absl::IsCancelled(MeasureDevice(gpu, options_).status()));
  EXPECT_EQ(Runs().size(), 1);
}

TEST_F(Probing, TheCallerCanCancel) {
  Write("hang-a", "");
  Wakeup cancel;
  auto probe = Start(Add("a"), cancel.fd());
  const pid_t trainer = AwaitRun(1);
  cancel.Notify();
  EXPECT_TRUE(absl::IsCancelled(probe.get().status()));
  EXPECT_TRUE(IsReaped(trainer));
}

TEST_F(Probing, ProbesOfOneDeviceTakeTurns) {
  const v1::Device& gpu = Add("a");
  std::optional<Fd> other = TryHostLock("probe/" + gpu.id());
  auto patient = Start(gpu);
  options_.timeout = absl::Milliseconds(50);
  EXPECT_TRUE(absl::IsUnavailable(MeasureDevice(gpu, options_).status()));
  EXPECT_THAT(Runs(), IsEmpty());
  other.reset();
  EXPECT_EQ(patient.get().value().runs(), 1);
}

// Devices are probed in order. So a result for a later one shows that an earlier one was passed
// over, with no need to wait and see.
TEST_F(Probing, LeavesBusyAndFaultyDevicesUntilTheyAreFree) {
  Add("cpu", Cpu());
  const std::string busy = Add("busy").id();
  std::optional<Fd> foreign_job = TryHostLock("device/" + Add("locked").id());
  Add("faulty").set_fault("fell off the bus");
  Add("full").set_unavailable_reason("another program fills it");
  Add("free");
  Restart();
  prober_->SetBusy(true, {busy});
  prober_->SetHardware(node_);
  AwaitChanges(1);
  EXPECT_THAT(Runs(), ElementsAre("free"));
  foreign_job.reset();
  AwaitChanges(2);
  prober_->SetBusy(false, {});
  AwaitChanges(4);
  EXPECT_THAT(Runs(), ElementsAre("free", "locked", "cpu", "busy"));
  EXPECT_EQ(prober_->Measurements().size(), 4);
}

TEST_F(Probing, WaitsOutTheIdleTimeAndSparesSimulatedNodes) {
  Add("a");
  options_.idle_time = absl::Hours(1);
  Prober waiting(options_, Path("other-cache"), nullptr);
  waiting.SetHardware(node_);
  options_.idle_time = absl::ZeroDuration();
  Prober simulated(options_, Path("other-cache"), nullptr);
  node_.set_simulated(true);
  simulated.SetHardware(node_);

  node_.Clear();
  Add("b");
  options_.idle_time = absl::Milliseconds(100);
  Restart();
  prober_->SetHardware(node_);
  // Repeats must not start the idle time afresh.
  EXPECT_TRUE(Eventually([&] {
    prober_->SetHardware(node_);
    return changes_ == 1;
  }));
  EXPECT_THAT(Runs(), ElementsAre("b"));
}

TEST_F(Probing, AJobOrTheEndCancelsAProbeWhichLaterStartsOver) {
  const std::string id = Add("a").id();
  Write("hang-a", "");
  Restart();
  prober_->SetHardware(node_);
  pid_t trainer = AwaitRun(1);
  prober_->SetBusy(true, {id});
  EXPECT_TRUE(Eventually([&] { return IsReaped(trainer); }));
  EXPECT_THAT(prober_->Measurements(), IsEmpty());

  prober_->SetBusy(false, {});
  trainer = AwaitRun(2);
  {
    const std::optional<Fd> foreign_job = TryHostLock("device/" + id);
    EXPECT_TRUE(Eventually([&] { return IsReaped(trainer); }));
  }
  trainer = AwaitRun(3);
  Restart();
  EXPECT_TRUE(IsReaped(trainer));

  prober_->SetHardware(node_);
  AwaitRun(4);
  prober_->SetBusy(true, {"another card"});
  fs::remove(Path("hang-a"));
  AwaitChanges(1);
  EXPECT_EQ(Runs().size(), 4);
}

TEST_F(Probing, OnlyAChangeOutdatesTheCache) {
  v1::Device& gpu = Add("a");
  const std::function<void()> changes[] = {
      [] {},  // The first start.
      [&] { node_.set_driver_version("580.1"); },
      [&] { node_.set_rocm_version("7.0"); },
      [&] { gpu.set_model("b"); },
      [&] { gpu.set_id(RandomHex(8)); },
      [&] { gpu.mutable_precisions()->DeleteSubrange(0, 1); },
      [&] { SetTrainer(absl::StrCat(kStandIn, "\n# upgraded")); },
      [&] { Write("cache", ""); },
      [&] { fs::resize_file(Path("cache"), FileSize(Path("cache")) - 1); },
      [&] {
        std::string content = ReadFile(Path("cache"), 1 << 20).value();
        content.back() ^= 2;
        Write("cache", content);
      },
  };
  size_t runs = 0;
  for (const std::function<void()>& change : changes) {
    SCOPED_TRACE(runs);
    change();
    Restart();
    prober_->SetBusy(true, {gpu.id()});
    prober_->SetHardware(node_);
    EXPECT_THAT(prober_->Measurements(), IsEmpty());
    prober_->SetBusy(false, {});
    AwaitChanges(1);

    Restart();
    prober_->SetHardware(node_);
    EXPECT_EQ(prober_->Measurements()[gpu.id()].runs(), 1);
    EXPECT_EQ(Runs().size(), ++runs);
  }
  prober_->SetBusy(true, {gpu.id()});
  node_.set_driver_version("590.1");
  prober_->SetHardware(node_);
  EXPECT_THAT(prober_->Measurements(), IsEmpty());
}

TEST_F(Probing, AFailureIsTriedAgainOnlyAfterARestartOrOnRequest) {
  const std::string id = Add("a").id();
  Add("b");
  Write("report", kCouldNotRun);
  Restart();
  prober_->SetHardware(node_);
  AwaitChanges(2);
  EXPECT_THAT(Runs(), ElementsAre("a", "b"));
  EXPECT_EQ(prober_->Measurements()[id].error(), "built without CUDA");

  Write("report", Healthy());
  prober_->Forget(id);
  AwaitChanges(3);
  Restart();
  prober_->SetHardware(node_);
  AwaitChanges(1);
  EXPECT_THAT(Runs(), ElementsAre("a", "b", "a", "b"));
}

}  // namespace
}  // namespace muster
