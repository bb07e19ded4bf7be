// An attempt's private TMPDIR. Its path follows from the job's, so a later agent finds it, and
// what a standby interpreter has derived from it holds for the next attempt too.
#pragma once

#include <optional>

#include "common/os/process.h"

namespace muster {

// For the account that the thread impersonates, which must be the same in every call.
class TemporaryFolder {
 public:
  // `inherited` is the agent's, whose TMPDIR is where the operator wants such files.
  TemporaryFolder(const fs::path& job_folder, const fs::path& attempt_folder,
                  const Environment& inherited);

  struct Made {
    fs::path folder;  // Canonical. Its parent holds those of the account's other attempts.
    fs::path name;    // For TMPDIR: short enough for the path of a Unix socket in it.
  };
  // In the TMPDIR of the job's `environment`, or in /tmp. Nothing if that is none of the usual
  // places, or another account has taken the name.
  std::optional<Made> Make(const Environment& environment) const;
  // Turns what Make has made into a link to a folder in the attempt's, so that a rename from one to
  // the other crosses no mount of a namespace. Does nothing if they are on different disks.
  void MoveIntoAttempt(const Made& made) const;
  // Keeps systemd-tmpfiles from deleting it for its age.
  void Touch() const;
  void Remove() const;

  // Wherever it may be.
  const std::vector<fs::path>& places() const { return places_; }

 private:
  fs::path PlaceIn(const fs::path& base) const;

  fs::path in_attempt_;
  std::string name_;
  std::vector<fs::path> places_;
};

}  // namespace muster
