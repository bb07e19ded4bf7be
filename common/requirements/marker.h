// The condition after a requirement's semicolon, in PEP 508's syntax.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/precision/precision.h"

namespace muster::requirements {

struct MarkerFacts {
  Vendor vendor = Vendor::kCpu;
  std::string_view python_version;  // Such as "3.12.4"; empty if unknown.
};

class Marker {
 public:
  // Always holds.
  Marker() = default;

  // INVALID_ARGUMENT, with the cause and the fix, also for a variable that nodes do not report.
  static absl::StatusOr<Marker> Parse(std::string_view text);

  // Nothing if the answer turns on a Python version that is unknown.
  std::optional<bool> Holds(const MarkerFacts& facts) const;

 private:
  class Parser;
  enum class Kind { kAll, kAny, kComparison };

  std::optional<bool> Compare(const MarkerFacts& facts) const;

  Kind kind_ = Kind::kAll;
  std::vector<Marker> parts_;
  std::string variable_;
  std::string comparison_;
  std::string literal_;
  bool literal_first_ = false;
};

}  // namespace muster::requirements
