// The operator's list of model sources that jobs may use.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace muster {

// `source` is a repository ("owner/name", in any letter case), an absolute folder, or a folder in
// the workdir ("./name"). In a pattern, `*` stands for any text. No patterns trust everything.
bool IsTrustedModel(std::span<const std::string> patterns, std::string_view source);

// Throws InputError unless IsTrustedModel.
void RequireTrustedModel(std::span<const std::string> patterns, std::string_view source);

}  // namespace muster
