// An ignore file, then a path.
#include "common/files/workdir/ignore.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  const auto [content, path] = Parts<2>(input);
  if (path.empty()) return;  // Callers ask only about entries of the folder.
  IgnoreRules rules;
  rules.Add(content);
  // Some rules are for folders alone, and none for files alone.
  Expect(rules.Ignores(path, /*is_folder=*/true) || !rules.Ignores(path, /*is_folder=*/false));
}

}  // namespace muster::fuzz
