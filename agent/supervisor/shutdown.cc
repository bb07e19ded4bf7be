#include "agent/supervisor/shutdown.h"

#include <algorithm>
#include <csignal>

#include "agent/supervisor/process_facts.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// When there is a sign of a shutdown.
constexpr milliseconds kLongLinger(kShutdownSpreadMs / 2);
// Without one, the wait delays the next job, so it is kept to a small share of this one's time.
constexpr milliseconds kShortLinger = 100ms;
constexpr int kRunTimesLinger = 20;
constexpr milliseconds kLongestUndisturbed = 10s;
constexpr int kMostAncestors = 1000;

enum class Sender { kJob, kOutsider, kUnknown };

Sender SenderOf(const signalfd_siginfo& signal) {
  auto process = static_cast<pid_t>(signal.ssi_pid);
  // 0 is the parent of init, and stands for all that is outside a PID namespace.
  for (int i = 0; i < kMostAncestors && process > 1; ++i) {
    const std::optional<ProcessFacts> facts = ReadFacts(process);
    // One that is just being reaped shows no parent.
    if (!facts || (facts->parent == 0 && !ReadFacts(process))) {
      return signal.ssi_uid == ::geteuid() ? Sender::kUnknown : Sender::kOutsider;
    }
    if (facts->parent == ::getpid()) return Sender::kJob;
    process = facts->parent;
  }
  return Sender::kOutsider;
}

}  // namespace

bool EndedOnRequest(const RankExit& exit) {
  return exit.code == 128 + SIGTERM || exit.code == 128 + SIGHUP;
}

bool Shutdown::Take(const signalfd_siginfo& signal) {
  const auto number = static_cast<int>(signal.ssi_signo);
  // That is how systemd and sysvinit follow up a SIGTERM to a whole group of processes.
  if (number == SIGCONT && began_at_ && signal.ssi_pid == sender_) are_ranks_signalled_ = true;
  if (began_at_ || (number != SIGTERM && number != SIGINT && number != SIGHUP)) return false;
  // Or a job could have itself restarted for ever, at no cost.
  const Sender sender = SenderOf(signal);
  if (sender == Sender::kJob) return false;
  sender_ = signal.ssi_pid;
  if (sender == Sender::kUnknown) {
    doubt_until_ = Clock::now() + kLongLinger;
    linger_until_ = std::max(linger_until_, doubt_until_);
    return TakeConfirmation();
  }
  began_at_ = Clock::now();
  return true;
}

bool Shutdown::TakeConfirmation() {
  if (!IsInDoubt() || !HasAgentGone()) return false;
  began_at_ = Clock::now();
  return true;
}

void Shutdown::NoteExit(const RankExit& exit) {
  // Any other end may be a handler's answer to SIGTERM, even an abort or a segmentation fault.
  if (exit.signal == SIGKILL && !HasAgentGone()) return;
  const Clock::time_point now = Clock::now();
  const Clock::duration linger =
      EndedOnRequest(exit) || HasAgentGone()
          ? kLongLinger
          : std::min<Clock::duration>((now - started_at_) / kRunTimesLinger, kShortLinger);
  linger_until_ = std::max(linger_until_, now + linger);
}

milliseconds Shutdown::TimeToLinger() const {
  if (began_at_) return 0ms;
  return std::max(std::chrono::floor<milliseconds>(linger_until_ - Clock::now()), 0ms);
}

bool Shutdown::TakeDutyToSignal(milliseconds grace) {
  if (!began_at_ || are_ranks_signalled_) return false;
  const milliseconds undisturbed = HasAgentGone() ? kLongestUndisturbed : milliseconds(kSettleMs);
  are_ranks_signalled_ = Clock::now() - *began_at_ >= std::min(undisturbed, grace / 2);
  return are_ranks_signalled_;
}

}  // namespace muster::supervisor
