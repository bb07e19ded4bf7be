#pragma once

#include <stdexcept>

namespace muster {

// A fault in the options, the environment, the model, the data or a checkpoint: trying again cannot
// help. The message names the cause and the fix.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace muster
