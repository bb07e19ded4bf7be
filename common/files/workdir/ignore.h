// The rules of .gitignore files. No I/O.
#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// The ignore files of one folder.
class IgnoreRules {
 public:
  // Takes a file's content, or only the lines that `counts` accepts. Later rules win.
  void Add(std::string_view content, bool (*counts)(std::string_view line) = nullptr);

  // Whether `path`, relative to the folder, is ignored; nothing if no rule speaks of it. The
  // folders above it are the caller's to ask about.
  std::optional<bool> Ignores(std::string_view path, bool is_folder) const;

  bool empty() const { return rules_.empty(); }

 private:
  // A `*`, or else one byte out of a set.
  struct Symbol {
    bool is_wildcard = false;
    std::bitset<256> bytes;
  };
  // A `**`, or else the pattern of one name.
  struct Component {
    bool is_wildcard = false;
    std::vector<Symbol> symbols;
  };
  struct Rule {
    bool is_negated = false;
    bool is_for_folders = false;
    bool is_anchored = false;  // Else its one component is for a name at any depth.
    std::vector<Component> components;
  };

  static std::optional<Rule> Parse(std::string_view line);

  std::vector<Rule> rules_;
  bool has_stray_bytes_ = false;
};

}  // namespace muster
