// Runs the part of the Jinja language that models' chat templates use, as transformers sets it up.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace muster {

namespace jinja {
struct Node;
}

// Thread-safe. A template can reach nothing but its variables, and its work is bounded.
class ChatTemplate {
 public:
  static constexpr size_t kMostBytes = 256 << 10;

  // Throws InputError, which names any statement that is not supported.
  explicit ChatTemplate(std::string_view source);

  // `variables` is an object. Throws InputError if the template rejects the chat, fails, or calls
  // what is not supported.
  std::string Render(const nlohmann::ordered_json& variables) const;

 private:
  std::shared_ptr<const jinja::Node> root_;
  bool uses_neighbours_;  // A loop's previtem and nextitem, which cost a copy of each.
};

}  // namespace muster
