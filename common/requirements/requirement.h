// One line of a job's `requires.python`, in PEP 508's syntax without URLs.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/requirements/marker.h"
#include "common/requirements/specifier.h"

namespace muster::requirements {

// In lower case, with one dash for each run of dots, dashes and underscores.
std::string NormalizedName(std::string_view package);

class Requirement : public Written {
 public:
  // Reads "name[extras]>=1.0; marker". Extras must be well formed, and are then dropped: what is
  // installed keeps no record of them. INVALID_ARGUMENT, with the cause and the fix.
  static absl::StatusOr<Requirement> Parse(std::string_view text);

  const std::string& name() const { return name_; }  // Normalized.
  const Specifier& versions() const { return versions_; }
  const Marker& marker() const { return marker_; }

 private:
  using Written::Written;

  std::string name_;
  Specifier versions_;
  Marker marker_;
};

}  // namespace muster::requirements
