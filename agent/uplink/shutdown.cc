#include "agent/uplink/shutdown.h"

#include <csignal>

#include "common/os/process.h"
#include "common/os/signals.h"

namespace muster {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(5);

}  // namespace

bool IsMachineShuttingDown() {
  // As sd_booted(3) tells.
  if (::access("/run/systemd/system", F_OK) != 0) return false;
  const std::optional<fs::path> systemctl = FindProgram("systemctl", {{"PATH", "/usr/bin:/bin"}});
  absl::StatusOr<Pipe> output = MakePipe();
  if (!systemctl || !output.ok()) return false;
  const absl::StatusOr<pid_t> child = Spawn({.command = {*systemctl, "is-system-running"},
                                             .descriptors = {-1, output->write_end.get(), -1}});
  if (!child.ok()) return false;
  output->write_end.Close();
  char state[32] = {};
  const bool has_answer = WaitForAny({output->read_end.get()}, kAnswerTime) &&
                          ::read(output->read_end.get(), state, sizeof state - 1) > 0;
  ::kill(*child, SIGKILL);
  Reap(*child);
  return has_answer && std::string_view(state).starts_with("stopping");
}

}  // namespace muster
