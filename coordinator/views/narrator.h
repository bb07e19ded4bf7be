#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "muster/v1/job_service.pb.h"

namespace muster::views {

// Says each thing that happens to a job, or to a sweep's jobs, once. All that it remembers of its
// remarks is in the bookmark, so another coordinator can take over from it. Not thread-safe.
class Narrator {
 public:
  explicit Narrator(v1::Bookmark bookmark) : bookmark_(std::move(bookmark)) {}

  // These return the remarks since the last call, the bookmark, and what a lone job's bar shows.
  v1::FollowJobResponse Tell(const v1::Job& job, absl::Time now);
  // Of a sweep, only the starts, warnings and ends, and a wait that holds up all of its jobs.
  v1::FollowJobResponse Tell(const std::vector<v1::Job>& sweep, absl::Time now);

 private:
  struct Sighting {
    int attempt;
    int64_t step;
    absl::Time time;
  };

  // Each remark starts with `about`. Returns whether an attempt has started, or gone on.
  bool TellAttempts(const v1::Job& job, const std::string& about);
  // A reason is said when its words change, and after `interval` when only its figures do.
  void TellReason(const v1::Job& job, absl::Duration interval, absl::Time now);
  v1::ProgressLine DescribeProgress(const v1::Job& job, absl::Time now);
  void Say(const std::string& remark);
  v1::FollowJobResponse TakeNews();

  v1::Bookmark bookmark_;
  v1::FollowJobResponse news_;
  std::optional<Sighting> first_sighting_;  // The pace is measured from here.
};

}  // namespace muster::views
