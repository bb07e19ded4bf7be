#include "agent/supervisor/confinement/confinement.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "agent/supervisor/confinement/landlock.h"
#include "agent/supervisor/confinement/mounts.h"

namespace muster::supervisor {
namespace {

using Way = Confinement::Way;

// What root's jobs keep. Others lead past a mount or a domain: CAP_PERFMON and CAP_SYS_ADMIN read
// any /proc/PID/environ, and CAP_DAC_READ_SEARCH opens a file without a path.
constexpr int kKeptCapabilities[] = {
    CAP_AUDIT_WRITE, CAP_CHOWN,       CAP_DAC_OVERRIDE, CAP_FOWNER,           CAP_FSETID,
    CAP_IPC_LOCK,    CAP_KILL,        CAP_NET_RAW,      CAP_NET_BIND_SERVICE, CAP_SETFCAP,
    CAP_SETGID,      CAP_SETPCAP,     CAP_SETUID,       CAP_SYS_CHROOT,       CAP_SYS_NICE,
    CAP_SYS_PTRACE,  CAP_SYS_RESOURCE};

// With no_new_privs, not even root's exec brings one back.
bool DropCapabilities(bool keeps_any) {
  uint64_t kept = 0;
  for (const int capability : kKeptCapabilities) kept |= uint64_t{keeps_any} << capability;
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct halves[2] = {};
  if (::syscall(SYS_capget, &header, halves) != 0) return false;
  for (__user_cap_data_struct& half : halves) {
    for (uint32_t* set : {&half.effective, &half.permitted, &half.inheritable}) *set &= kept;
    kept >>= 32;
  }
  return ::syscall(SYS_capset, &header, halves) == 0;
}

// Returns what could not be done, with the cause in errno; or nothing.
std::string Apply(const Confinement& confinement) {
  // The agent's folder may be one that is about to be hidden.
  if (::chdir("/") != 0 || ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return "give up rights";
  const int abi = LandlockAbi();
  if (confinement.way == Way::kAllowList && !confinement.hidden.empty()) {
    if (!RestrictToAllowList(confinement, abi)) return "hide the node's files with Landlock";
  } else {
    if (confinement.way != Way::kAllowList) {
      if (std::string failed = HideByMounts(confinement); !failed.empty()) return failed;
    }
    // Without a domain, only a user namespace or a container keeps a job out of others' /proc.
    const bool needs_domain = confinement.way == Way::kMountNamespace;
    if ((abi >= kFirstAbiWithRenames || needs_domain) && !RestrictToDomain(confinement, abi)) {
      return "enter a Landlock domain";
    }
  }
  return DropCapabilities(/*keeps_any=*/::geteuid() == 0) ? "" : "give up capabilities";
}

}  // namespace

void Confine(Plan& plan) {
  if (!plan.confinement) return;
  const std::string failed = Apply(*plan.confinement);
  if (failed.empty()) return;
  plan.refusal = "cannot confine the job, for the node cannot " + failed + ": " + ::strerror(errno);
}

int TryConfinement(const char* way, const char* folder) {
  const Confinement confinement = {.way = static_cast<Way>(std::strtol(way, nullptr, 10)),
                                   .hidden = {folder}};
  return Apply(confinement).empty() ? kConfinedWithAbi + std::min(LandlockAbi(), 63) : 1;
}

}  // namespace muster::supervisor
