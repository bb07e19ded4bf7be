#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace muster {

// A fault in the options, the environment, the model, the data or a checkpoint: trying again cannot
// help. The message names the cause and the fix.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A user's text for a message: in double quotes, without control characters, and cut short.
std::string Excerpt(std::string_view text);

}  // namespace muster
