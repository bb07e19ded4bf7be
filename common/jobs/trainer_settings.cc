#include "common/jobs/trainer_settings.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/text_format.h"

namespace muster {

std::vector<std::pair<std::string, std::string>> TrainerSettings(const v1::TrainerSpec& trainer) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& reflection = *v1::TrainerSpec::GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(trainer, &fields);
  std::vector<std::pair<std::string, std::string>> settings;
  for (const FieldDescriptor* field : fields) {
    std::string text;
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      text = reflection.GetString(trainer, field);
    } else {
      google::protobuf::TextFormat::PrintFieldValueToString(trainer, field, -1, &text);
    }
    settings.emplace_back(field->name(), std::move(text));
  }
  return settings;
}

std::vector<std::string> TrainerFlags(const v1::TrainerSpec& trainer) {
  std::vector<std::string> flags;
  for (const auto& [name, value] : TrainerSettings(trainer)) {
    flags.push_back(absl::StrCat("--", absl::StrReplaceAll(name, {{"_", "-"}}), "=", value));
  }
  return flags;
}

}  // namespace muster
