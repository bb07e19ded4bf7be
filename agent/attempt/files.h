// Fills a job's folder before the ranks start.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/attempt/folder.h"
#include "agent/storage/file_cache.h"
#include "common/files/transfer.h"
#include "muster/store/v1/agent_state.pb.h"

namespace muster {

using store::v1::LaunchRecord;

// Puts the job's code and inputs in a folder, and returns the paths that it has made there. `links`
// is as in FileCache::PlaceInput. No input is mounted over a file of the snapshot `restored`.
absl::StatusOr<std::vector<std::string>> FillWorkdir(const v1::JobSpec& spec,
                                                     const fs::path& workdir,
                                                     const Transfer& transfer, FileCache& cache,
                                                     absl::Time submitted, FileCache::Links* links,
                                                     const Tree& restored = {});

struct FilledFolder {
  LaunchRecord launch;     // With a record of what the folder holds.
  std::string checkpoint;  // The location of the one to resume from; may be empty.
  std::vector<std::string> warnings;
  bool has_damage = false;
};

// Makes the folder what the job's last attempt left. Files of that attempt that are `left_behind`
// on this node are moved, and not downloaded.
absl::StatusOr<FilledFolder> FillJobFolder(const v1::Assignment& assignment,
                                           const AttemptFolder& folder, const Transfer& transfer,
                                           FileCache& cache, const LocalFiles& left_behind,
                                           FileCache::Links* links);

// Adds these paths of the workdir to the record, so that they are not taken for the job's work.
void StampAsGiven(const std::vector<std::string>& paths, const fs::path& workdir,
                  LaunchRecord& launch);

// Removes the links to inputs from a folder of the user's own.
void UnlinkInputs(const v1::JobSpec& spec);

}  // namespace muster
