#include "agent/attempt/launch/standby.h"

#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "absl/strings/numbers.h"
#include "agent/hook/hook.h"
#include "common/jobs/launch.h"
#include "common/os/impersonation.h"
#include "common/os/run_program.h"
#include "common/os/signals.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using supervisor::Confinement;

constexpr char kDelayVariable[] = "MUSTER_STANDBY_SECONDS";
constexpr double kUsualDelaySeconds = 5;
constexpr double kLongestDelaySeconds = 86'400;
// For a supervisor that only waits. The job may have stopped it.
constexpr absl::Duration kAnswerTime = absl::Seconds(2);

// Without what lies in the hidden folders, which are mounted anew for each attempt.
std::optional<Confinement> LastingPartOf(std::optional<Confinement> confinement) {
  if (!confinement) return std::nullopt;
  const std::vector<std::string> hidden = std::exchange(confinement->hidden, {});
  confinement->own.clear();
  std::erase_if(confinement->links, [&](const Confinement::Link& link) {
    return std::ranges::any_of(hidden, [&](const auto& each) { return IsUnder(link.path, each); });
  });
  return confinement;
}

}  // namespace

absl::StatusOr<std::optional<supervisor::Plan::Standby>> PlanStandby(
    const v1::Assignment& assignment, const supervisor::Plan& plan, const fs::path& hook_folder) {
  const v1::JobSpec& spec = assignment.spec();
  double seconds = kUsualDelaySeconds;
  if (const auto chosen = spec.env().find(kDelayVariable); chosen != spec.env().end()) {
    if (chosen->second == "never") return std::nullopt;
    const bool is_valid = absl::SimpleAtod(chosen->second, &seconds) && seconds >= 0 &&
                          seconds <= kLongestDelaySeconds;
    if (!is_valid) {
      return absl::FailedPreconditionError(
          absl::StrCat("env.", kDelayVariable, " is \"", Printable(chosen->second),
                       "\"; give a number from 0 to ", kLongestDelaySeconds, ", or `never`"));
    }
  }
  // The loss of another node costs no restart.
  const bool may_run_again = spec.restarts() > 0 || assignment.node_count() > 1;
  const fs::path preload = hook_folder / kPreloadFile;
  const bool has_hook = NeedsPythonHook(spec) &&
                        std::ranges::count(plan.search_first, "LD_PRELOAD=" + preload.native()) > 0;
  // An allow-list names the job's folder by its inode, and can never be widened.
  const bool is_closed = plan.confinement && plan.confinement->way == Confinement::Way::kAllowList;
  if (!may_run_again || !has_hook || is_closed || !spec.image().empty()) return std::nullopt;
  return supervisor::Plan::Standby{static_cast<int64_t>(seconds * 1000), preload};
}

Standby::Standby(const CgroupHome& home, const AttemptFolder& folder,
                 const v1::Assignment& assignment)
    : cgroups_(home, folder.root, assignment),
      share_(assignment.share()),
      launch_(assignment.spec().launch()) {}

Standby::~Standby() {
  EndSupervisor();
  cgroups_.Remove();
}

bool Standby::Suits(const v1::Assignment& assignment) const {
  return share_.first_rank() == assignment.share().first_rank() &&
         share_.ranks() == assignment.share().ranks() && launch_ == assignment.spec().launch();
}

void Standby::MakeCgroups(supervisor::Plan& plan) const {
  supervisor::Plan own;
  for (const supervisor::Plan::Rank& rank : plan.ranks) own.ranks.push_back({rank.number});
  cgroups_.Make(own);
  for (size_t i = 0; i < plan.ranks.size(); ++i) {
    plan.ranks[i].standby_cgroups = own.ranks[i].cgroups;
  }
}

absl::StatusOr<pid_t> Standby::StartSupervisor(const supervisor::Plan& plan, SpawnOptions options) {
  if (waiting_ != 0 && HandOver(plan, options)) return std::exchange(waiting_, 0);
  EndSupervisor();
  int ends[2] = {-1, -1};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket for the supervisor");
  }
  socket_ = Fd(ends[0]);
  const Fd theirs(ends[1]);
  account_ = plan.account;
  confinement_ = LastingPartOf(plan.confinement);
  options.descriptors.push_back(theirs.get());
  options.command.emplace_back(supervisor::kRoomInCommandLine);
  return Spawn(options);
}

bool Standby::HandOver(const supervisor::Plan& plan, const SpawnOptions& options) const {
  if (plan.account != account_ || LastingPartOf(plan.confinement) != confinement_) return false;
  if (plan.confinement) {
    const absl::StatusOr<ProgramResult> renewal =
        RunProgram({.command = {options.command.front(), std::string(supervisor::kRenewFlag),
                                absl::StrCat(waiting_)},
                    .timeout = absl::Seconds(30),
                    .lock_fd = options.descriptors[supervisor::kPlanFd]});
    if (!renewal.ok() || renewal->exit_code != 0) return false;
  }
  std::vector<int> passed = options.descriptors;
  std::erase(passed, -1);
  char answer = 0;
  return supervisor::SendDescriptors(socket_.get(), passed) &&
         WaitForAny({socket_.get()}, kAnswerTime).has_value() &&
         ::recv(socket_.get(), &answer, 1, MSG_DONTWAIT) == 1;
}

void Standby::EndSupervisor() {
  if (waiting_ != 0) {
    const RevertToSelf agent;
    // It closes its end once it has reaped the standbys.
    ::shutdown(socket_.get(), SHUT_WR);
    WaitForAny({socket_.get()}, kAnswerTime);
    ::kill(waiting_, SIGKILL);
    std::thread(Reap, std::exchange(waiting_, 0)).detach();  // A tracer could hold that up.
  }
  socket_.Close();
}

}  // namespace muster
