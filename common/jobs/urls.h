// Refuses a URL in a job's field that takes a path.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace muster {

// The cause and the fix, in words that follow the field's name. They repeat only the URL's scheme,
// since the rest may hold a token.
inline std::optional<std::string> ProblemWithUrl(std::string_view field, std::string_view path) {
  const std::string_view scheme = path.substr(0, path.find("://"));
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '+' || c == '-'; };
  if (scheme.empty() || scheme == path || scheme.size() > 32 ||
      !std::ranges::all_of(scheme, fits)) {
    return std::nullopt;
  }
  std::string_view fix = "mount it on the nodes, and give the absolute path that it has there";
  if (field == "outputs") {
    fix = "save in the workdir, and use `muster fetch` or `outputs_to: s3://BUCKET/PREFIX`";
  } else if (field == "checkpoint_dir") {
    fix =
        "give a folder in the workdir, which Muster stores, or one on a disk that the nodes share";
  } else if (field == "inputs") {
    fix = "give s3://BUCKET/PREFIX, or download it and give its path";
  } else if (field == "workdir") {
    fix = "clone or download it, and give that folder";
  }
  return absl::StrCat("has a URL (", scheme, "://...) where a path belongs; ", fix);
}

}  // namespace muster
