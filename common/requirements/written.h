#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace muster::requirements {

// The base of parsed conditions. They keep their text for messages, and are ordered by it.
class Written {
 public:
  const std::string& text() const { return text_; }
  auto operator<=>(const Written&) const = default;

 protected:
  Written() = default;
  explicit Written(std::string_view text) : text_(text) {}

 private:
  std::string text_;
};

}  // namespace muster::requirements
