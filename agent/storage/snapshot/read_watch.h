#pragma once

#include "agent/attempt/files.h"

namespace muster {

// Tells whether a script reads what its earlier attempts saved. For one thread at a time.
class ReadWatch {
 public:
  // It never tells anything.
  ReadWatch() = default;
  // Before the ranks start.
  ReadWatch(const LaunchRecord& launch, const AttemptFolder& folder);

  // The first verdict stands. Ask before the agent itself reads those files.
  v1::Resumption Judge(bool has_saved_anew);

 private:
  Fd inotify_;
  v1::Resumption verdict_ = v1::RESUMPTION_UNSPECIFIED;
};

}  // namespace muster
