// LibTorch exports ProcessGroupGloo but ships none of the Gloo headers that its header includes.
// This folder declares just enough for that header to parse. The trainer never creates or calls
// these types: it only holds pointers that LibTorch made.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
