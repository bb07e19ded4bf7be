#include "agent/uplink/shutdown.h"

#include "common/os/run_program.h"

namespace muster {

bool IsMachineShuttingDown() {
  // As sd_booted(3) tells.
  if (::access("/run/systemd/system", F_OK) != 0) return false;
  const std::optional<fs::path> systemctl = FindProgram("systemctl", {{"PATH", "/usr/bin:/bin"}});
  if (!systemctl) return false;
  const absl::StatusOr<ProgramResult> state =
      RunProgram({.command = {*systemctl, "is-system-running"}, .timeout = absl::Seconds(5)});
  return state.ok() && state->output.starts_with("stopping");
}

}  // namespace muster
