#pragma once

#include <map>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "coordinator/core/options.h"
#include "coordinator/scheduler/explain/forecast.h"
#include "muster/v1/errors.pb.h"

namespace muster {

// Puts the scheduler's forecast for a waiting job into the API's words. Not thread-safe.
class WaitReasons {
 public:
  // Both must outlive this object.
  WaitReasons(const scheduler::Fleet& fleet, const ClusterOptions& options)
      : fleet_(fleet), options_(options) {}

  v1::Explanation Explain(const scheduler::Shape& shape, const scheduler::Forecast& forecast) const;
  // In one line. In a large fleet, the devices that it counts are those of up to 2 ms per node ago.
  std::string Summarize(const scheduler::Shape& shape, const scheduler::Forecast& forecast,
                        absl::Time now) const;

 private:
  void SetWait(const scheduler::Shape& shape, const scheduler::Forecast& forecast,
               v1::Explanation& explanation) const;

  const scheduler::Fleet& fleet_;
  const ClusterOptions& options_;
  mutable std::map<std::pair<scheduler::Shape, Wait>, std::string> summaries_;
  mutable absl::Time summaries_since_;
};

}  // namespace muster
