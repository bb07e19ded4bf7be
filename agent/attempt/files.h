// An attempt's files: in from the coordinator before the ranks start, and back once they have
// ended.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/attempt/folder.h"
#include "common/files/transfer.h"
#include "muster/store/v1/agent_state.pb.h"

namespace muster {

using store::v1::LaunchRecord;

// Fills the workdir and the checkpoint folder, and returns a record of what they hold.
absl::StatusOr<LaunchRecord> PrepareFiles(const v1::Assignment& assignment,
                                          const AttemptFolder& folder, const Transfer& transfer);

// Both return a FileTree's digest, or an empty text if there is nothing to save. What they have to
// leave out becomes a warning.
absl::StatusOr<std::string> SaveOutputs(const LaunchRecord& launch, const AttemptFolder& folder,
                                        const Transfer& transfer,
                                        std::vector<std::string>& warnings);
absl::StatusOr<std::string> SaveCheckpointFolder(const LaunchRecord& launch,
                                                 const AttemptFolder& folder,
                                                 const Transfer& transfer,
                                                 std::vector<std::string>& warnings);

}  // namespace muster
