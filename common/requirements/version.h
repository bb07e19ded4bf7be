// Versions as PEP 440 defines them.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace muster::requirements {

struct Version {
  enum class Phase { kAlpha, kBeta, kCandidate };

  // Takes every spelling that PEP 440 normalizes. Numbers outside the local part must fit 63 bits.
  static std::optional<Version> Parse(std::string_view text);

  // The release's number at this place; 0 past its end.
  int64_t Part(size_t index) const { return index < release.size() ? release[index] : 0; }
  Version WithoutLocal() const;

  std::weak_ordering operator<=>(const Version& other) const;
  bool operator==(const Version& other) const { return std::is_eq(*this <=> other); }

  int64_t epoch = 0;
  std::vector<int64_t> release;
  std::optional<std::pair<Phase, int64_t>> pre;
  std::optional<int64_t> post;
  std::optional<int64_t> dev;
  std::vector<std::string> local;  // In lower case; numbers have no leading zeros.
};

}  // namespace muster::requirements
