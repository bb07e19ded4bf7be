// muster-survey reads a machine's GPUs, or a capture of them, for the agent and `muster doctor`.
// As a process of its own, it keeps a hung driver, and the drivers' libraries, out of theirs.
// agent/hardware/survey_process.h is the other end.
#include <sys/prctl.h>

#include <csignal>
#include <iostream>

#include "absl/strings/numbers.h"
#include "agent/hardware/discovery/capture.h"
#include "agent/hardware/discovery/sysfs.h"
#include "agent/hardware/locks.h"
#include "agent/hardware/survey/numa.h"
#include "agent/hardware/survey/nvidia.h"
#include "agent/hardware/survey_process.h"
#include "common/text/units.h"

namespace muster {
namespace {

// The default leaves room for a desktop.
int64_t FilledAbove(const v1::Device& gpu) {
  const char* chosen = std::getenv("MUSTER_FILLED_ABOVE");
  return ParseBytes(chosen != nullptr ? chosen : "")
      .value_or(std::min(4 * kGiB, gpu.memory_bytes() / 2));
}

void Send(const Survey& survey) {
  const std::string bytes = survey.SerializeAsString();
  const auto size = static_cast<uint32_t>(bytes.size());
  std::cout.write(reinterpret_cast<const char*>(&size), sizeof size) << bytes << std::flush;
}

void SendCapture(const fs::path& path) {
  const absl::StatusOr<v1::Node> node = ReadCapture(path);
  Survey survey;
  if (node.ok()) *survey.mutable_node() = *node;
  survey.set_error_code(node.status().raw_code());
  survey.set_error(node.status().message());
  Send(survey);
}

std::set<std::string> UsedByMuster(const v1::Node& node) {
  std::set<std::string> ids;
  for (const v1::Device& gpu : node.devices()) {
    if (JobHoldsDevice(gpu.id()) || ProbeHoldsDevice(gpu.id())) ids.insert(gpu.id());
  }
  return ids;
}

// `ours` is from before the readings, so that a job that has ended since is not taken for a
// stranger.
void MarkFilled(v1::Node& node, std::set<std::string> ours) {
  ours.merge(UsedByMuster(node));
  for (v1::Device& gpu : *node.mutable_devices()) {
    const int64_t used = gpu.telemetry().memory_used_bytes();
    if (ours.contains(gpu.id()) || gpu.unified_memory() || !gpu.unavailable_reason().empty() ||
        used <= FilledAbove(gpu)) {
      continue;
    }
    gpu.set_unavailable_reason(
        "is filled by a process that Muster did not start; end it, or set MUSTER_FILLED_ABOVE to a "
        "size such as 8GiB");
  }
}

// Exits without unwinding, since a thread may be stuck in the driver.
[[noreturn]] void Watch(absl::Duration interval) {
  const char* fake_root = std::getenv("MUSTER_SYSFS_ROOT");
  const fs::path root = fake_root != nullptr ? fake_root : "/";
  Wakeup on_xid;
  NvidiaSurveyor nvidia(root, 2.5 * interval, on_xid);
  std::optional<NumaMap> numa;
  Survey survey;
  for (int64_t requests = 0;;) {
    std::set<std::string> ours = UsedByMuster(survey.node());
    survey.Clear();
    survey.set_requests_seen(requests);
    v1::Node& node = *survey.mutable_node();
    nvidia.AddTo(survey);
    DiscoverFromSysfs(root, CurrentEnvironment(), node);
    if (!numa && !node.devices().empty()) numa.emplace();
    for (v1::Device& gpu : *node.mutable_devices()) numa->Locate(root, gpu);
    MarkFilled(node, std::move(ours));
    Send(survey);
    if (WaitForAny({STDIN_FILENO, on_xid.fd()}, interval) == STDIN_FILENO) {
      char bytes[64];
      const ssize_t count = ::read(STDIN_FILENO, bytes, sizeof bytes);
      if (count <= 0) std::_Exit(0);
      requests += count;
    }
    on_xid.Clear();
    if (nvidia.NeedsNewProcess()) std::_Exit(0);  // The agent starts another.
  }
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::string_view mode = argc == 3 ? argv[1] : "";
  if (int ms = 0; mode == "watch" && absl::SimpleAtoi(argv[2], &ms))
    muster::Watch(absl::Milliseconds(ms));
  if (mode != "capture") {
    std::cerr << "muster-survey is started by Muster's other programs; use `muster doctor`\n";
    return 2;
  }
  muster::SendCapture(argv[2]);
  return 0;
}
