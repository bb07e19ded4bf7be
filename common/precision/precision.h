// The vocabulary of precision and hardware. Standard library only, so that the trainer can use it.
#pragma once

#include <optional>
#include <string_view>

namespace muster {

enum class Precision { kBf16, kFp16, kFp32 };
enum class Vendor { kCpu, kNvidia, kAmd, kIntel };

inline constexpr Precision kPrecisionsBestFirst[] = {Precision::kBf16, Precision::kFp16,
                                                     Precision::kFp32};
inline constexpr Vendor kVendors[] = {Vendor::kCpu, Vendor::kNvidia, Vendor::kAmd, Vendor::kIntel};

// The lower-case names that users write and the API carries.
std::string_view Name(Precision precision);
std::string_view Name(Vendor vendor);

// Both ignore letter case. A precision may also be spelled as in torch: "half", "torch.bfloat16".
std::optional<Precision> ParsePrecision(std::string_view name);
std::optional<Vendor> ParseVendor(std::string_view name);

// "bf16" for any spelling of that precision. Other text stays as it is.
std::string_view UsualPrecisionName(std::string_view spelling);

}  // namespace muster
