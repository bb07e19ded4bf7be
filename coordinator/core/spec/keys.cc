#include "coordinator/core/spec/keys.h"

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

SpecKey KeyOfField(const FieldDescriptor* field) {
  const v1::JobKey& rules = field->options().GetExtension(v1::job_key);
  return {field, rules, rules.name().empty() ? field->name() : std::string_view(rules.name())};
}

void VisitKeys(const Message& block, std::string_view prefix, KeyVisitor visit) {
  for (const SpecKey& key : KeysOf(*block.GetDescriptor())) {
    const std::string path = absl::StrCat(prefix, key.name);
    visit(path, key, block);
    if (key.IsBlock()) {
      VisitKeys(block.GetReflection()->GetMessage(block, key.field), path + ".", visit);
    }
  }
}

}  // namespace

bool SpecKey::IsBlock() const {
  return field->message_type() != nullptr && !field->is_repeated() && !IsDuration() &&
         rules.format() == v1::KEY_FORMAT_UNSPECIFIED;
}

bool SpecKey::IsDuration() const {
  return field->message_type() == google::protobuf::Duration::descriptor();
}

bool SpecKey::IsTrainerOption() const {
  return field->containing_type() == v1::TrainerSpec::descriptor();
}

bool SpecKey::IsSetIn(const Message& block) const {
  return field->is_repeated() ? block.GetReflection()->FieldSize(block, field) > 0
                              : block.GetReflection()->HasField(block, field);
}

std::map<std::string, std::string> SpecKey::EntriesIn(const Message& block) const {
  std::map<std::string, std::string> entries;
  for (int i = 0; i < block.GetReflection()->FieldSize(block, field); ++i) {
    const Message& entry = block.GetReflection()->GetRepeatedMessage(block, field, i);
    entries[entry.GetReflection()->GetString(entry, field->message_type()->map_key())] =
        entry.GetReflection()->GetString(entry, field->message_type()->map_value());
  }
  return entries;
}

std::vector<std::string_view> SpecKey::Choices() const {
  return absl::StrSplit(rules.choices(), ' ', absl::SkipEmpty());
}

std::pair<std::string_view, std::string_view> SpecKey::Range() const {
  return absl::StrSplit(rules.range(), " to ");
}

std::pair<int64_t, int64_t> SpecKey::IntegerRange() const {
  std::pair<int64_t, int64_t> range = {INT64_MIN, INT64_MAX};
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32) range = {INT32_MIN, INT32_MAX};
  if (rules.range().empty()) return range;
  const auto [least, most] = Range();
  CHECK(absl::SimpleAtoi(least, &range.first) && absl::SimpleAtoi(most, &range.second)) << name;
  return range;
}

std::string SpecKey::WithAdvice(std::string_view problem) const {
  return absl::StrCat(problem, rules.advice().empty() ? "" : "; ", rules.advice());
}

std::vector<SpecKey> KeysOf(const google::protobuf::Descriptor& block) {
  std::vector<SpecKey> keys;
  for (int i = 0; i < block.field_count(); ++i) {
    const FieldDescriptor* field = block.field(i);
    if (field->options().HasExtension(v1::job_key)) keys.push_back(KeyOfField(field));
  }
  return keys;
}

void ForEachKey(const v1::JobSpec& spec, KeyVisitor visit) { VisitKeys(spec, "", visit); }

int MaxRestarts() {
  const auto* field =
      v1::JobSpec::descriptor()->FindFieldByNumber(v1::JobSpec::kRestartsFieldNumber);
  return static_cast<int>(KeyOfField(field).IntegerRange().second);
}

}  // namespace muster
