#include "common/training/json.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "common/training/input_error.h"

namespace muster {
namespace {

class Builder final : public nlohmann::json::json_sax_t {
 public:
  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override {
    if (value > std::numeric_limits<int64_t>::max()) return Add(static_cast<double>(value));
    return Add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string&) override { return Add(value); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool key(std::string& name) override {
    open_.back().members.emplace_back(name, JsonValue());
    return true;
  }
  bool end_object() override { return Close(std::move(open_.back().members)); }
  bool end_array() override { return Close(std::move(open_.back().list)); }

  bool parse_error(size_t position, const std::string&,
                   const nlohmann::json::exception& error) override {
    // Keeps the library's reason, and drops its codes and its copy of the input.
    std::string_view reason = error.what();
    reason = reason.substr(0, std::min(reason.find("; last read"), reason.find(" parsing '")));
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash == std::string_view::npos ? reason.find("] ") + 2 : dash + 3);
    problem = std::string(reason) + ", at byte " + std::to_string(position);
    return false;
  }

  JsonValue result;
  std::string problem;

 private:
  struct Container {
    JsonValue::List list;
    JsonValue::Members members;
  };

  bool Add(JsonValue value) {
    if (open_.empty()) {
      result = std::move(value);
    } else if (open_.back().members.empty()) {
      open_.back().list.push_back(std::move(value));
    } else {
      open_.back().members.back().second = std::move(value);
    }
    return true;
  }

  bool Open() {
    open_.emplace_back();
    if (open_.size() <= JsonValue::kMostDepth) return true;
    problem = "it nests deeper than " + std::to_string(JsonValue::kMostDepth) + " levels";
    return false;
  }

  bool Close(JsonValue value) {
    open_.pop_back();
    return Add(std::move(value));
  }

  std::vector<Container> open_;
};

std::string Scalar(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void Write(const JsonValue& value, std::optional<int> indent, int depth, std::string& text) {
  const auto separate = [&](size_t index, int level) {
    if (index > 0) text += indent ? "," : ", ";
    if (indent) text += "\n" + std::string(*indent * level, ' ');
  };
  if (const JsonValue::List* list = value.list()) {
    text += '[';
    for (size_t i = 0; i < list->size(); ++i) {
      separate(i, depth + 1);
      Write((*list)[i], indent, depth + 1, text);
    }
    if (!list->empty()) separate(0, depth);
    text += ']';
  } else if (const JsonValue::Members* members = value.members()) {
    text += '{';
    for (size_t i = 0; i < members->size(); ++i) {
      separate(i, depth + 1);
      text += Scalar((*members)[i].first) + ": ";
      Write((*members)[i].second, indent, depth + 1, text);
    }
    if (!members->empty()) separate(0, depth);
    text += '}';
  } else if (value.string()) {
    text += Scalar(*value.string());
  } else if (value.integer()) {
    text += std::to_string(*value.integer());
  } else if (value.number()) {
    text += Scalar(*value.number());
  } else {
    text += !value.boolean() ? "null" : *value.boolean() ? "true" : "false";
  }
}

}  // namespace

JsonValue JsonValue::Parse(std::string_view text, std::string_view what) {
  Builder builder;
  if (!nlohmann::json::sax_parse(text, &builder)) {
    throw InputError(std::string(what) + " is not valid JSON: " + builder.problem);
  }
  return std::move(builder.result);
}

JsonValue::JsonValue(List value) : value_(std::make_shared<const List>(std::move(value))) {}
JsonValue::JsonValue(Members value) : value_(std::make_shared<const Members>(std::move(value))) {}

std::optional<double> JsonValue::number() const {
  if (integer()) return static_cast<double>(*integer());
  if (const double* real = std::get_if<double>(&value_)) return *real;
  return std::nullopt;
}

const JsonValue::List* JsonValue::list() const {
  const auto* list = std::get_if<std::shared_ptr<const List>>(&value_);
  return list ? list->get() : nullptr;
}

const JsonValue::Members* JsonValue::members() const {
  const auto* members = std::get_if<std::shared_ptr<const Members>>(&value_);
  return members ? members->get() : nullptr;
}

const JsonValue& JsonValue::operator[](std::string_view name) const {
  static const JsonValue kAbsent;
  for (size_t i = members() ? members()->size() : 0; i-- > 0;) {
    if ((*members())[i].first == name) return (*members())[i].second;
  }
  return kAbsent;
}

bool JsonValue::operator==(const JsonValue& other) const {
  if (number() && other.number()) return *number() == *other.number();
  if (list() && other.list()) return *list() == *other.list();
  if (members() && other.members()) {
    return members()->size() == other.members()->size() &&
           std::ranges::all_of(*members(), [&](const auto& member) {
             return other[member.first] == member.second;
           });
  }
  return value_ == other.value_;
}

std::string JsonValue::Dump(std::optional<int> indent) const {
  std::string text;
  Write(*this, indent, 0, text);
  return text;
}

}  // namespace muster
