#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "muster/v1/job.pb.h"

namespace muster::cli {

// [#######.............]  35%  step 140/400  loss 2.311  19s left
class ProgressBar {
 public:
  // At most `columns` wide. Empty unless the job is running and has reported a step.
  std::string Render(const v1::Job& job, absl::Time now, int columns);

 private:
  struct Sighting {
    int attempt;
    int64_t step;
    absl::Time time;
  };

  std::optional<Sighting> first_;  // The pace is measured from here.
};

}  // namespace muster::cli
