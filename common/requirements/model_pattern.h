// The patterns by which a job names or excludes GPU models.
#pragma once

#include <string_view>

namespace muster::requirements {

// Whether the pattern's words stand in a row in the model's name: "A10" matches "NVIDIA A10" and
// not "NVIDIA A100". A star stands for any text. Case, punctuation and trademark signs are ignored.
bool MatchesModel(std::string_view pattern, std::string_view model);

}  // namespace muster::requirements
