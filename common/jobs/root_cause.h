#pragma once

#include <string_view>

#include "common/jobs/states.h"
#include "common/text/printable.h"

namespace muster {

// `message` may hold any bytes.
inline v1::RootCause MakeCause(CauseKind kind, std::string_view message,
                               std::string_view next_step = "") {
  v1::RootCause cause;
  cause.set_kind(Name(kind));
  cause.set_message(Printable(message));
  cause.set_next_step(next_step);
  return cause;
}

}  // namespace muster
