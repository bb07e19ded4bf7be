// The agent's side of one muster-supervisor. For one thread.
#pragma once

#include <sys/types.h>

#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/attempt/folder.h"
#include "agent/attempt/ranks/supervisor_process.h"
#include "agent/supervisor/process_tree.h"
#include "agent/supervisor/protocol.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

class Standby;

class SupervisorClient {
 public:
  // The locks pass to the supervisor and the ranks. A plan with standbys needs `standby`, which
  // must outlive the client.
  static absl::StatusOr<SupervisorClient> Start(const AttemptFolder& folder, supervisor::Plan plan,
                                                std::vector<Fd> locks, Standby* standby = nullptr);
  // One that an earlier agent started. It may have exited since.
  static SupervisorClient Adopt(const AttemptFolder& folder);

  // Becomes ready when the supervisor exits.
  int fd() const { return control_.get(); }
  bool HasExited() const;
  // Sends each mode once.
  void Stop(v1::StopMode mode);
  // Puts off SIGKILL a little.
  void GiveMoreTime() const;
  // Has it write the job's files to disk once the ranks have ended.
  void FlushAtEnd() const;
  // Call it every second or more often. It lets a stopped supervisor go on, and does the work of
  // one that stays unresponsive: signals the ranks, kills them after `grace`, and kills the
  // supervisor.
  void Enforce(absl::Duration grace = absl::ZeroDuration());
  // Returns once it has exited, or cannot be made to.
  void KillAndWait();
  // Whether Enforce() has killed it.
  bool was_force_killed() const { return killed_at_.has_value(); }

  // Also once it is deleted. The reference holds until the next call.
  const supervisor::Journal& ReadJournal() const;
  bool IsJournalDeleted() const;
  // After its exit. If it was killed, this kills what it has left behind.
  void CleanUp();

 private:
  explicit SupervisorClient(AttemptFolder folder) : folder_(std::move(folder)) {}

  bool HasUnreadCommand() const;
  void SignalRanks();
  void ForceKill(absl::Time now);
  void Record(std::string_view line) const;

  AttemptFolder folder_;
  Fd control_;
  Fd journal_file_;
  mutable int64_t journal_bytes_ = 0;
  mutable supervisor::Journal journal_;
  pid_t child_ = 0;  // 0 if adopted.
  Standby* standby_ = nullptr;
  std::optional<SupervisorProcess> process_;
  bool has_searched_ = false;
  v1::StopMode sent_ = v1::STOP_MODE_UNSPECIFIED;
  absl::Time sent_at_;
  absl::Time check_due_ = absl::InfinitePast();
  std::optional<absl::Time> unresponsive_since_;
  std::optional<supervisor::Termination> termination_;  // If the agent has signalled the ranks.
  std::optional<absl::Time> delivered_at_;
  std::optional<absl::Time> killed_at_;
};

// Whether the machine has gone down since the launch, before the job's files had reached the disk.
bool MayHaveLostWrites(const AttemptFolder& folder, const std::string& boot_id_at_launch);

// "rank 1 exited with code 3".
v1::Failure FailureOf(const supervisor::RankExit& exit);

}  // namespace muster
