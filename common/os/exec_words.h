#pragma once

#include <string>
#include <vector>

namespace muster {

// As exec takes arguments and variables: with a null at the end. `strings` must outlive it.
inline std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

}  // namespace muster
