// Turns a job's results into objects. No I/O.
#pragma once

#include <string>
#include <vector>

#include "common/files/tree.h"

namespace muster::buckets {

struct ResultObject {
  std::string key;
  const v1::FileEntry* file = nullptr;  // Null for the marker of an empty folder.
};

struct Results {
  std::vector<ResultObject> objects;
  std::vector<std::string> dropped_links;  // They lead to nothing, in a circle, or to too much.
  std::vector<std::string> unfit;          // Paths that no key can hold.
};

// A bucket has no links, so each becomes a copy of what it leads to. `tree` must outlive the
// result.
Results ResultsUnder(const std::string& prefix, const Tree& tree);

}  // namespace muster::buckets
