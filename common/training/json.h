// JSON for models' files, data rows and chat templates, where the order of an object's fields
// matters. ordered_json finds a key by linear search, so objects of any size are built by
// ParseJson or ObjectOf, which search for nothing. They keep repeated names; the last one counts.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace muster {

using Json = nlohmann::ordered_json;
using JsonMembers = std::vector<std::pair<std::string, Json>>;

inline constexpr size_t kMostJsonDepth = 64;

// Throws InputError, which starts with `what`: "config.json is not valid JSON: ...".
Json ParseJson(std::string_view text, std::string_view what);

Json ObjectOf(JsonMembers members);

// The first gives nullptr, and the second a null value, unless `json` is an object with that field.
const Json* FindField(const Json& json, std::string_view name);
const Json& FieldOf(const Json& json, std::string_view name);

// nullptr for a value of another type.
inline const std::string* StringIn(const Json& json) { return json.get_ptr<const std::string*>(); }

// Laid out as by Python's json.dumps: on one line, unless `indent` is at least 0.
std::string DumpJson(const Json& json, int indent = -1);

}  // namespace muster
