// muster-supervisor owns one attempt's ranks on one node: their processes, their output and their
// exit codes. It depends on no other process, so agents can restart under running jobs.
//
// For a job with an image, its one child is the container runtime, which runs a second supervisor
// inside. That one gets the plan and then the commands on its standard input, writes to the same
// log and journal, and kills its ranks when the input ends.
#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#include "agent/supervisor/children.h"
#include "agent/supervisor/confinement/confinement.h"
#include "agent/supervisor/confinement/mounts.h"
#include "agent/supervisor/supervisor.h"

namespace muster::supervisor {
namespace {

bool OpenAs(int fd, const std::string& path) {
  const int opened = ::open(path.c_str(), O_WRONLY | O_APPEND);
  if (opened == fd || (opened >= 0 && ::dup2(opened, fd) == fd && ::close(opened) == 0))
    return true;
  ::dprintf(STDERR_FILENO, "muster: the container cannot write %s: %m\n", path.c_str());
  return false;
}

int RunInside() {
  const std::optional<ExecFrame> frame = ReadExecFrame(kControlFd);
  std::optional<Plan> plan = frame ? DecodePlan(frame->data) : std::nullopt;
  if (!plan || !OpenAs(kLogFd, plan->log) || !OpenAs(kJournalFd, plan->journal)) return 126;
  Confine(*plan);
  Standbys none;
  Supervise(*std::move(plan), Place::kInside, none);
  return 0;
}

std::optional<Plan> TakePlan() { return DecodePlan(ReadWhole(Fd(kPlanFd).get())); }

// Agents know a supervisor by the folder in its command line, whose last two words `room` spans.
void NameFolderOf(const Plan& plan, std::span<char> room) {
  const std::string folder = plan.journal.substr(0, plan.journal.rfind('/')) + '\0';
  std::ranges::fill(room, ' ');
  folder.copy(room.data(), room.size());
}

int RunOnHost(std::span<char*> words) {
  using enum Place;
  std::optional<Plan> plan = TakePlan();
  if (!plan) {
    std::fputs("muster-supervisor is started by muster-agent; use `muster run`\n", stderr);
    return 2;
  }
  const int first_free = kFirstLockFd + plan->lock_count;
  if (plan->account || plan->confinement) {
    // Whatever the agent was itself started with is not for the job. Linux 5.9 has close_range.
    constexpr int kCloseRange = 436;
    ::syscall(kCloseRange, first_free + (plan->standby ? 1 : 0), ~0U, 0);
  }
  if (plan->account && !Impersonate(*plan->account)) return 126;
  std::optional<FolderWatch> folder(plan->journal);  // While the agent's folder is still in sight.
  if (plan->runtime_command.empty()) Confine(*plan);
  Standbys standbys(Fd(plan->standby ? first_free : -1));
  const std::span room(words[std::min<size_t>(words.size() - 1, 1)],
                       std::strchr(words.back(), '\0'));
  const Place place = plan->runtime_command.empty() ? kHost : kOutside;
  while (Supervise(*plan, place, standbys, folder)) {
    plan = standbys.AwaitNextAttempt() ? TakePlan() : std::nullopt;
    if (!plan) break;
    NameFolderOf(*plan, room);
    folder.emplace(plan->journal);
  }
  return 0;
}

int RenewMountsOf(const char* process) {
  const std::optional<Plan> plan = TakePlan();
  const auto id = static_cast<pid_t>(std::strtol(process, nullptr, 10));
  return plan && plan->confinement && RenewMounts(*plan->confinement, id) ? 0 : 1;
}

}  // namespace
}  // namespace muster::supervisor

int main(int argc, char** argv) {
  namespace supervisor = muster::supervisor;
  if (argc == 4 && argv[1] == supervisor::kTryFlag)
    return supervisor::TryConfinement(argv[2], argv[3]);
  if (argc == 3 && argv[1] == supervisor::kRenewFlag) return supervisor::RenewMountsOf(argv[2]);
  const bool is_inside = argc == 2 && argv[1] == supervisor::kInsideFlag;
  return is_inside ? supervisor::RunInside() : supervisor::RunOnHost({argv, argv + argc});
}
