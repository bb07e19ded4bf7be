#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/attempt/files.h"

namespace muster {

// Lists all in a job's folder that is not as it was submitted. For one thread.
class FolderScanner {
 public:
  // `launch` must outlive this object.
  FolderScanner(const LaunchRecord& launch, AttemptFolder folder);

  struct Result {
    LocalFiles files;  // By path from the job's folder. None has been hashed.
    std::vector<std::string> warnings;
    std::string error;  // Why some of the job's results are not among them; else empty.
  };

  // An `announced` location is listed whatever .musterignore says.
  // Only a last scan goes into the inputs, which may be huge, and into a workdir that is in place.
  absl::StatusOr<Result> Scan(std::string_view announced, bool is_last) const;

  bool IsInInputs(std::string_view path) const;

 private:
  class Walk;

  const v1::JobSpec& spec_;
  const AttemptFolder folder_;
  const bool is_first_node_;
  absl::flat_hash_map<std::string, const store::v1::StampedFile*> given_;  // Null for a parent.
};

}  // namespace muster
