// The errors that Muster can put in plain words.
#pragma once

#include <string_view>

#include "agent/diagnosis/error_parser.h"
#include "common/jobs/states.h"

namespace muster {

struct KnownError {
  CauseKind kind;
  std::string_view what;  // It follows "rank 3".
  std::string_view next_step;
  bool needs_headline = false;  // The words alone would say too little.
};

extern const KnownError kHostMemory;
extern const KnownError kDiskFull;
extern const KnownError kDeviceAssert;
extern const KnownError kLostConnection;

struct ErrorSetting {
  bool has_peers = false;
  bool has_gpus = false;
  bool has_device_assert = false;  // After one, every call to the GPU fails in its own way.
};

// Null if it is none of them.
const KnownError* Recognize(const LoggedError& error, ErrorSetting setting);

// Whether it is only how torch.save ends after an earlier error.
bool IsUnfinishedSave(const LoggedError& error);

// Whether it is only how a script takes Muster's SIGTERM.
bool IsStopRequest(const LoggedError& error);

}  // namespace muster
