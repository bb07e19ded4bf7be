// GPU architectures: a job's bounds on them, and which compiled kernels run on which.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/precision/precision.h"
#include "common/requirements/written.h"

namespace muster::requirements {

// Either bounds, which must all hold (">=8.0,<10"), or alternatives ("gfx90a,gfx11*"). `!=` goes
// with both. Architectures are ordered by their numbers, so gfx1030 is above gfx942.
class ArchBound : public Written {
 public:
  // For NVIDIA or AMD. INVALID_ARGUMENT, with the cause and the fix.
  static absl::StatusOr<ArchBound> Parse(Vendor vendor, std::string_view text);

  // An unknown architecture is never allowed.
  bool Allows(std::string_view arch) const;

 private:
  struct Term {
    std::string_view comparison;  // Points to a constant.
    std::array<int, 3> number = {};
    std::string prefix;  // In place of the number, for a term that ends in a star.
  };

  using Written::Written;

  Vendor vendor_ = Vendor::kNvidia;
  std::vector<Term> terms_;
};

// The name of a card's own kernels: "sm_86" for "8.6". A gfx target is its own name.
std::string KernelName(Vendor vendor, std::string_view arch);

// Whether it is certain that none of `kernels` ("sm_80", "compute_90", "gfx90a") runs on the card.
// An empty list, an unknown card or an unknown kind of kernel leaves room for doubt.
bool LacksKernels(Vendor vendor, std::string_view arch, const std::vector<std::string>& kernels);

// The CUDA version that came with an NVIDIA driver: "12.4" for "550.54.15". Empty if unknown.
std::string_view CudaVersionOfDriver(std::string_view driver);

}  // namespace muster::requirements
