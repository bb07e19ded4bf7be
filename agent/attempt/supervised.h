// The agent's hold on one muster-supervisor.
#pragma once

#include <sys/types.h>

#include <vector>

#include "absl/status/statusor.h"
#include "agent/attempt/folder.h"
#include "agent/supervisor/protocol.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

class Supervised {
 public:
  // The locks pass to the supervisor and the ranks.
  static absl::StatusOr<Supervised> Start(const AttemptFolder& folder, supervisor::Plan plan,
                                          std::vector<Fd> locks);
  // One that an earlier agent started. It may have exited since.
  static Supervised Adopt(const AttemptFolder& folder);

  // Becomes ready when the supervisor exits.
  int fd() const { return control_.get(); }
  bool HasExited() const;
  // Sends each mode once.
  void Stop(v1::StopMode mode);
  supervisor::Journal ReadJournal() const;
  // After its exit. If it was killed, this kills what it has left behind.
  void CleanUp();

 private:
  explicit Supervised(AttemptFolder folder) : folder_(std::move(folder)) {}

  AttemptFolder folder_;
  Fd control_;
  pid_t child_ = 0;  // 0 if adopted.
  v1::StopMode sent_ = v1::STOP_MODE_UNSPECIFIED;
};

// "rank 1 was killed by SIGSEGV".
v1::Failure FailureOf(const supervisor::RankExit& exit);

}  // namespace muster
