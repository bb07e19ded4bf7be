#include "common/config/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <sstream>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/status/macros.h"
#include "common/text/decode.h"
#include "common/text/printable.h"

namespace muster::config {
namespace {

// Aliases can expand a small file without bound.
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxExpandedBytes = 16 * kMiB;

// At a stray comma, yaml-cpp finds one empty document after another, for ever.
class ProgressCheck : public YAML::EventHandler {
 public:
  static void Run(const std::string& text) {
    std::istringstream input(text);
    YAML::Parser parser(input);
    for (ProgressCheck check; parser.HandleNextDocument(check);) continue;
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(last_start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "unexpected text");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
};

// In quotes, `<<` is a key like any other.
bool IsMergeKey(const YAML::Node& key) {
  return key.IsScalar() && key.Scalar() == "<<" &&
         (key.Tag() == "?" || key.Tag() == "tag:yaml.org,2002:merge");
}

class Parser {
 public:
  Parser(std::string_view source, bool with_lines)
      : source_(Printable(source)), with_lines_(with_lines) {}

  absl::StatusOr<Value> Parse(std::string_view raw) {
    if (std::ssize(raw) > kMaxFileBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat(source_, " is larger than the limit of ", FormatBytes(kMaxFileBytes)));
    }
    const DecodedText decoded = DecodeText(raw);
    const size_t bad = std::min(decoded.first_error, decoded.text.find('\0'));
    text_ = WithLineFeeds(std::string_view(decoded.text).substr(0, bad));
    if (bad != std::string::npos) {
      return Error(LineAt(text_.size()), "this is not UTF-8 text; save the file as UTF-8");
    }
    try {
      ProgressCheck::Run(text_);
      std::vector<YAML::Node> documents = YAML::LoadAll(text_);
      std::vector<const YAML::Node*> filled;
      for (const YAML::Node& document : documents) {
        if (!document.IsNull()) filled.push_back(&document);
      }
      if (filled.empty()) return Value{.origin = source_};
      if (filled.size() > 1) {
        return Error(filled[1]->Mark().line, "a second document starts here; keep one in a file");
      }
      return Convert(*filled.front(), filled.front()->Mark().line, 0);
    } catch (const YAML::Exception& error) {
      return SyntaxError(error);
    }
  }

 private:
  int LineAt(size_t offset) const {
    return static_cast<int>(std::ranges::count(std::string_view(text_).substr(0, offset), '\n'));
  }

  // Lines count from 0 here, as in yaml-cpp.
  std::string Origin(int line) const {
    return with_lines_ ? absl::StrCat(source_, ", line ", std::max(line, 0) + 1) : source_;
  }

  absl::Status Error(int line, std::string_view problem) const {
    return absl::InvalidArgumentError(absl::StrCat(Origin(line), ": ", problem));
  }

  absl::Status SyntaxError(const YAML::Exception& error) const {
    const bool is_json = absl::StripLeadingAsciiWhitespace(text_).starts_with('{');
    if (const size_t tab = text_.find("\n\t"); tab != std::string::npos && !is_json) {
      return Error(LineAt(tab + 1), "this line is indented with a tab; YAML needs spaces");
    }
    return Error(error.mark.line,
                 absl::StrCat("not valid YAML (", Printable(error.msg),
                              "); check the indentation and brackets, and put quotes around "
                              "text that holds \": \""));
  }

  absl::StatusOr<Value> Convert(const YAML::Node& node, int line, int depth) {
    Value value = {.origin = Origin(line)};
    if (node.IsScalar()) value.text = node.Scalar();
    expanded_bytes_ += static_cast<int64_t>(sizeof value + value.text.size());
    if (depth > kMaxDepth || expanded_bytes_ > kMaxExpandedBytes) {
      return Error(line, "this is nested too deeply, or its aliases expand too far");
    }
    if (node.IsScalar()) {
      value.kind = Value::Kind::kText;
      if (!IsUtf8(value.text)) return Error(line, "an escape here does not give valid UTF-8");
    } else if (node.IsSequence()) {
      value.kind = Value::Kind::kList;
      for (const YAML::Node& item : node) {
        const int item_line = item.IsNull() ? line : item.Mark().line;
        ASSIGN_OR_RETURN(value.children.emplace_back(), Convert(item, item_line, depth + 1));
      }
    } else if (node.IsMap()) {
      value.kind = Value::Kind::kMap;
      ASSIGN_OR_RETURN(value.children, ConvertEntries(node, depth + 1));
      if (depth == 0) MarkTemplates(node, value);
    }
    return value;
  }

  // Merged entries stand where the `<<` does. The map's own keys win, then the earlier block's.
  absl::StatusOr<std::vector<Value>> ConvertEntries(const YAML::Node& map, int depth) {
    std::vector<Value> entries;
    std::vector<Value> merged;
    std::optional<int> merge_index;
    absl::flat_hash_set<std::string> keys;
    for (const auto& entry : map) {
      const int line = entry.first.Mark().line;
      if (IsMergeKey(entry.first)) {
        // Libraries disagree about which of two wins.
        if (merge_index) return Error(line, "`<<` is given twice; keep one, as in <<: [*a, *b]");
        merge_index = static_cast<int>(entries.size());
        ASSIGN_OR_RETURN(merged, EntriesToMerge(entry.second, line, depth));
        continue;
      }
      ASSIGN_OR_RETURN(const Value key, Convert(entry.first, line, depth));
      if (key.kind != Value::Kind::kText) return Error(line, "a key must be plain text");
      if (!keys.insert(key.text).second) {
        return Error(line, absl::StrCat(Quoted(key.text), " is given twice; keep one"));
      }
      ASSIGN_OR_RETURN(entries.emplace_back(), Convert(entry.second, line, depth));
      entries.back().key = key.text;
    }
    std::vector<Value> added;
    for (Value& entry : merged) {
      if (keys.insert(entry.key).second) added.push_back(std::move(entry));
    }
    entries.insert(entries.begin() + merge_index.value_or(0),
                   std::make_move_iterator(added.begin()), std::make_move_iterator(added.end()));
    return entries;
  }

  absl::StatusOr<std::vector<Value>> EntriesToMerge(const YAML::Node& node, int line, int depth) {
    const std::vector<YAML::Node> blocks = node.IsSequence()
                                               ? std::vector<YAML::Node>(node.begin(), node.end())
                                               : std::vector<YAML::Node>(1, node);
    std::vector<Value> entries;
    for (const YAML::Node& block : blocks) {
      if (!block.IsMap()) {
        return Error(line, "`<<` takes a block of keys or a list of them, as in <<: [*a, *b]");
      }
      merged_positions_.insert(block.Mark().pos);
      ASSIGN_OR_RETURN(Value converted, Convert(block, line, depth));
      std::ranges::move(converted.children, std::back_inserter(entries));
    }
    return entries;
  }

  void MarkTemplates(const YAML::Node& node, Value& root) const {
    absl::flat_hash_set<std::string> merged_keys;
    for (const auto& entry : node) {
      // An alias has the position of its anchor, which comes before its own key.
      const int position = entry.second.Mark().pos;
      if (position > entry.first.Mark().pos && merged_positions_.contains(position)) {
        merged_keys.insert(entry.first.Scalar());
      }
    }
    for (Value& child : root.children) {
      child.is_template = child.key.starts_with("x-") || merged_keys.contains(child.key);
    }
  }

  const std::string source_;
  const bool with_lines_;
  std::string text_;
  int64_t expanded_bytes_ = 0;
  absl::flat_hash_set<int> merged_positions_;
};

}  // namespace

absl::StatusOr<Value> ParseYaml(std::string_view text, std::string_view file_name) {
  return Parser(file_name, /*with_lines=*/true).Parse(text);
}

absl::StatusOr<Value> ParseYamlFlag(std::string_view text, std::string_view flag) {
  return Parser(flag, /*with_lines=*/false).Parse(text);
}

}  // namespace muster::config
