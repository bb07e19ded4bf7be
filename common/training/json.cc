#include "common/training/json.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

// The library's own builder has no limit on depth, and takes quadratic time for an object.
class JsonBuilder final : public Json::json_sax_t {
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
    open_.back().members.emplace_back(name, nullptr);
    return true;
  }
  bool end_object() override { return Close(ObjectOf(std::move(open_.back().members))); }
  bool end_array() override { return Close(std::move(open_.back().list)); }

  bool parse_error(size_t position, const std::string&, const Json::exception& error) override {
    // Keeps the library's reason, and drops its codes and its copy of the input.
    std::string_view reason = error.what();
    reason = reason.substr(0, std::min(reason.find("; last read"), reason.find(" parsing '")));
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash == std::string_view::npos ? reason.find("] ") + 2 : dash + 3);
    problem = absl::StrCat(reason, ", at byte ", position);
    return false;
  }

  Json result;
  std::string problem;

 private:
  struct Container {
    Json::array_t list;
    JsonMembers members;
  };

  bool Add(Json value) {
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
    if (open_.size() <= kMostJsonDepth) return true;
    problem = absl::StrCat("it nests deeper than ", kMostJsonDepth, " levels");
    return false;
  }

  bool Close(Json value) {
    open_.pop_back();
    return Add(std::move(value));
  }

  std::vector<Container> open_;
};

}  // namespace

Json ParseJson(std::string_view text, std::string_view what) {
  JsonBuilder builder;
  if (!Json::sax_parse(text, &builder)) {
    throw InputError(absl::StrCat(what, " is not valid JSON: ", builder.problem));
  }
  return std::move(builder.result);
}

Json ObjectOf(JsonMembers members) {
  return Json::object_t(std::make_move_iterator(members.begin()),
                        std::make_move_iterator(members.end()));
}

const Json* FindField(const Json& json, std::string_view name) {
  if (!json.is_object()) return nullptr;
  const auto& members = json.get_ref<const Json::object_t&>();
  const auto found = std::find_if(members.rbegin(), members.rend(),
                                  [&](const auto& member) { return member.first == name; });
  return found == members.rend() ? nullptr : &found->second;
}

const Json& FieldOf(const Json& json, std::string_view name) {
  static const Json kNull;
  const Json* field = FindField(json, name);
  return field != nullptr ? *field : kNull;
}

std::string DumpJson(const Json& json, int indent) {
  std::string text = json.dump(std::max(indent, 0), ' ', false, Json::error_handler_t::replace);
  // A line end within a string is escaped, so these are all layout.
  if (indent < 0) absl::StrReplaceAll({{",\n", ", "}, {"\n", ""}}, &text);
  return text;
}

}  // namespace muster
