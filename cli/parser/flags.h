// The kinds of flags and words that commands take. Each writes to a field that must outlive it.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/parser/command.h"
#include "common/text/printable.h"

namespace muster::cli {

// For the API's text fields, which hold nothing but UTF-8.
absl::Status CheckUtf8(Text text);
// Never repeats what is not a name, since it may well be a value.
absl::Status CheckSecretName(Text name);
absl::StatusOr<std::pair<std::string, std::string>> KeyAndValue(Text text);

Parameter Switch(Text names, bool& field, Text help);
// These refuse an empty value. Text must be UTF-8; a path need not. A positional word has no
// `value_name`.
Parameter TextValue(Text names, Text value_name, std::string& field, Text help,
                    Completion completion = Completion::kNothing);
Parameter PathValue(Text names, Text value_name, std::string& field, Text help);
// Any number of positional words.
Parameter Words(Text name, std::vector<std::string>& field, Text help,
                Completion completion = Completion::kNothing);
Parameter Number(Text flag, std::optional<int>& field, Text help, int max = 1'000'000);
Parameter Selector(Text flag, google::protobuf::Map<std::string, std::string>& field, Text help);
Parameter Moment(Text flag, std::optional<absl::Time>& field, Text help);
// For Command::after_dashes.
Parameter::Take CommandWords(std::vector<std::string>& field);

Parameter Required(Parameter parameter);
Parameter OneOf(std::vector<std::string> choices, Parameter parameter);

// What many commands take.
enum class Format { kText, kJson, kCsv };
Parameter OutputFlag(Format& format, bool allows_csv = false);
Parameter CsvFlag(Format& format);
Parameter LimitFlag(std::optional<int>& limit);
Parameter JobWord(std::string& job, Completion completion);

}  // namespace muster::cli
