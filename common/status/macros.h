// Early returns for functions that return absl::Status or absl::StatusOr.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                       \
  do {                                                                    \
    if (absl::Status muster_status = (expression); !muster_status.ok()) { \
      return muster_status;                                               \
    }                                                                     \
  } while (false)

// Expands to several statements, so it needs braces under an `if`.
#define ASSIGN_OR_RETURN(target, expression) \
  MUSTER_ASSIGN_OR_RETURN(MUSTER_JOIN(muster_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MUSTER_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return std::move(result).status();      \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define MUSTER_JOIN(a, b) MUSTER_JOIN_EXPANDED(a, b)
#define MUSTER_JOIN_EXPANDED(a, b) a##b
