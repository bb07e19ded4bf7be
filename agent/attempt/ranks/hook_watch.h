#pragma once

#include "absl/time/time.h"
#include "agent/attempt/folder.h"

namespace muster {

// Notices ranks that use torch in a Python without the hook, as after `env -i`. For one thread.
class HookWatch {
 public:
  HookWatch(const AttemptFolder& folder, absl::Time now) : mark_(folder.mark()), start_(now) {}

  // Reads /proc when that is due. Once true, it stays so.
  bool IsMissing(absl::Time now);

 private:
  const std::string mark_;
  const absl::Time start_;
  absl::Time last_look_ = start_;
  bool is_missing_ = false;
};

}  // namespace muster
