#include "trainer/distributed/launch.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

std::string Variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

[[noreturn]] void Refuse(const char* name, const std::string& expected) {
  throw InputError(std::string(name) + " must be " + expected + ", not \"" + Variable(name) + '"');
}

int64_t IntegerVariable(const char* name, int64_t fallback, int64_t least, int64_t most) {
  const std::string text = Variable(name);
  if (text.empty()) return fallback;
  int64_t value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < least || value > most) {
    Refuse(name, "between " + std::to_string(least) + " and " + std::to_string(most));
  }
  return value;
}

void ReadRendezvous(Launch& launch) {
  for (const char* name : {"RANK", "MASTER_ADDR", "MASTER_PORT"}) {
    if (!Variable(name).empty()) continue;
    throw InputError(std::string(name) + " is not set, although WORLD_SIZE is " +
                     std::to_string(launch.world_size) +
                     ": start the ranks with `muster run` or torchrun");
  }
  launch.master_address = Variable("MASTER_ADDR");
  launch.master_port = IntegerVariable("MASTER_PORT", 0, 1, 65535);
  launch.launcher_hosts_store = Variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  launch.restart_count = IntegerVariable("TORCHELASTIC_RESTART_COUNT", 0, 0, 1'000'000'000);
}

}  // namespace

Launch ReadLaunchEnvironment() {
  Launch launch;
  launch.world_size = IntegerVariable("WORLD_SIZE", 1, 1, 65536);
  launch.rank = IntegerVariable("RANK", 0, 0, launch.world_size - 1);
  launch.local_rank = IntegerVariable("LOCAL_RANK", 0, 0, launch.world_size - 1);
  launch.local_world_size = IntegerVariable("LOCAL_WORLD_SIZE", 1, 1, 65536);
  if (launch.world_size > 1) ReadRendezvous(launch);

  if (const std::string device = Variable("MUSTER_DEVICE"); !device.empty()) {
    if (device != "cpu" && device != "cuda") Refuse("MUSTER_DEVICE", "cpu or cuda");
    launch.device = device == "cpu" ? DeviceKind::kCpu : DeviceKind::kCuda;
  }
  if (const std::string precision = Variable("MUSTER_PRECISION"); !precision.empty()) {
    launch.precision = ParsePrecision(precision);
    if (!launch.precision) Refuse("MUSTER_PRECISION", "bf16, fp16 or fp32");
  }
  if (const int64_t bytes = IntegerVariable("MUSTER_DEVICE_MEMORY", 0, 1, int64_t{1} << 50)) {
    launch.device_memory = bytes;
  }
  launch.simulated = IntegerVariable("MUSTER_SIMULATED", 0, 0, 1) == 1;
  launch.precision_granted = IntegerVariable("MUSTER_PRECISION_GRANTED", 0, 0, 1) == 1;

  launch.output_dir = Variable("MUSTER_OUTPUT_DIR", "muster-output");
  launch.checkpoint_dir = Variable("MUSTER_CHECKPOINT_DIR", launch.output_dir + "/checkpoints");
  launch.resume_from = Variable("MUSTER_RESUME_FROM");
  launch.events_file = Variable("MUSTER_EVENTS");
  return launch;
}

}  // namespace muster
