// The keys of a job file, as proto/muster/v1/job.proto declares them. Thread-safe.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/v1/job.pb.h"
#include "muster/v1/job_key.pb.h"

namespace muster {

// A field that has a `job_key` option. Each `block` below is a message that has this field.
struct SpecKey {
  // Whether its value is a block of further keys.
  bool IsBlock() const;
  bool IsDuration() const;
  bool IsTrainerOption() const;
  bool IsSetIn(const google::protobuf::Message& block) const;
  std::map<std::string, std::string> EntriesIn(const google::protobuf::Message& block) const;

  std::vector<std::string_view> Choices() const;
  // The two ends of its `range`, as they are written.
  std::pair<std::string_view, std::string_view> Range() const;
  // Without a `range`, whatever the field's type holds.
  std::pair<int64_t, int64_t> IntegerRange() const;
  // `problem`, and then the key's advice if it has any.
  std::string WithAdvice(std::string_view problem) const;

  const google::protobuf::FieldDescriptor* field;
  const v1::JobKey& rules;
  std::string_view name;
};

// In the order of their declaration.
std::vector<SpecKey> KeysOf(const google::protobuf::Descriptor& block);

// Visits the keys at every level, set or not. A path is "resources.gpus".
using KeyVisitor = absl::FunctionRef<void(const std::string& path, const SpecKey& key,
                                          const google::protobuf::Message& block)>;
void ForEachKey(const v1::JobSpec& spec, KeyVisitor visit);

// The most `restarts` that a job may ask for.
int MaxRestarts();

}  // namespace muster
