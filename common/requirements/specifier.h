// Version specifiers as PEP 440 defines them, such as ">=2.4,!=2.5.*".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/requirements/version.h"
#include "common/requirements/written.h"

namespace muster::requirements {

class Specifier : public Written {
 public:
  // Allows everything, as an empty text does.
  Specifier() = default;

  // INVALID_ARGUMENT, with the cause and the fix.
  static absl::StatusOr<Specifier> Parse(std::string_view text);
  // Also takes a bare version, which means at least that.
  static absl::StatusOr<Specifier> ParseMinimum(std::string_view text);

  bool empty() const { return clauses_.empty(); }
  // Pre-releases count, since the version is installed already. One that is not PEP 440 passes
  // only `===`.
  bool Allows(std::string_view installed) const;

 private:
  struct Clause {
    std::string_view comparison;  // Points to a constant.
    std::string operand;
    Version version;
    bool is_prefix = false;  // It ends in ".*".

    bool Allows(const Version& installed) const;
  };

  using Written::Written;
  static absl::StatusOr<Clause> ParseClause(std::string_view text);

  std::vector<Clause> clauses_;
};

// Removes a comparison such as ">=" from the front of `text`, and returns it; else returns "".
std::string_view TakeComparison(std::string_view& text);

// Whether an ordering satisfies one of ==, !=, <, <=, > and >=.
bool Satisfies(std::weak_ordering order, std::string_view comparison);

}  // namespace muster::requirements
