// Typed reading of the files that users write, with errors that give the line, cause and fix.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/config/yaml.h"
#include "common/os/files.h"

namespace muster::config {

class Field;

// As ReadKeys compares it: in lower case, with underscores for dashes.
std::string CanonicalKey(std::string_view key);

struct Key {
  std::string_view name;
  std::function<void(const Field&)> read;
};

// A value being read. A getter that meets the wrong thing records an error and returns a harmless
// value, so readers need no checks; Document::status() has the first error.
class Field {
 public:
  bool IsList() const { return value_->kind == Value::Kind::kList; }
  // Whether the value is this word, in any letter case.
  bool Is(std::string_view word) const;

  std::string Text() const;
  int64_t Integer(int64_t min, int64_t max) const;
  double Number() const;
  bool Boolean() const;
  int64_t Bytes() const;
  absl::Duration Duration() const;
  // One of `words`, in any letter case.
  std::string Choice(const std::vector<std::string_view>& words) const;

  // A list's items. A single value counts as a list of one.
  std::vector<Field> Items() const;
  // A map with any keys and text values.
  std::map<std::string, std::string> TextMap() const;
  // A map with any keys, in the order written.
  std::vector<std::pair<std::string, Field>> Entries() const;
  // A map with fixed keys, in any letter case and with dashes for underscores. Keys without a value
  // are passed over, and so are a file's templates. Others are refused with the nearest spelling,
  // which may be a `nested` one, such as "resources.gpus".
  void ReadKeys(const std::vector<Key>& keys, const std::vector<std::string>& nested = {}) const;

  // Records "ORIGIN: `PATH` PROBLEM".
  void Fail(std::string_view problem) const;

 private:
  friend class Document;
  Field(const Value& value, std::string path, absl::Status& status)
      : value_(&value), path_(std::move(path)), status_(&status) {}

  Field Child(const Value& child, std::string_view name) const;
  void Expected(std::string_view what) const;
  bool ExpectMap() const;

  const Value* value_;
  std::string path_;
  absl::Status* status_;
};

// A parsed file. It must not move, or change, while its Fields are in use.
class Document {
 public:
  static absl::StatusOr<Document> Parse(std::string_view text, std::string_view file_name);
  static absl::StatusOr<Document> Load(const fs::path& path);

  // Replaces or adds the value that these keys lead to. A last key of "+" appends to a list.
  // Keys match in any spelling, but for those inside the `free_maps`, which are the user's own.
  void Set(std::span<const std::string> path, Value value,
           const std::vector<std::string>& free_maps = {});

  Field root() { return {root_, "", status_}; }
  // Records an error about a field, at the line of that field or of its closest parent.
  void FailAt(std::string_view dotted_path, std::string_view problem);
  // OK, or INVALID_ARGUMENT with the first error.
  const absl::Status& status() const { return status_; }

 private:
  explicit Document(Value root) : root_(std::move(root)) {}

  Value root_;
  absl::Status status_;
};

}  // namespace muster::config
