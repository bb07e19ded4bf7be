// The kinds of flags and words that commands take.
#pragma once

#include <string>
#include <vector>

#include "cli/commands/command_table.h"

namespace muster::cli {

// For the API's text fields, which hold nothing but UTF-8.
absl::Status CheckUtf8(const std::string& text);

// These refuse an empty value. Text must be UTF-8; a path need not.
Parameter::Take IntoText(std::string Arguments::* field);
Parameter::Take IntoPath(const std::function<std::string&(Arguments&)>& field);

Parameter Switch(std::string names, bool Arguments::* field, std::string help);
Parameter Number(std::string flag, int max, std::string help,
                 const std::function<void(Arguments&, int)>& set);
Parameter Selector(std::string flag, std::string help);
Parameter Moment(std::string flag, std::optional<absl::Time> Arguments::* field, std::string help);
Parameter Rank(std::string help);
Parameter ConfigFlag();
Parameter OutputFlag(bool allows_csv = false);
Parameter CsvFlag();
Parameter RequestIdFlag();

Parameter JobWord(Offer offer);
Parameter SecretWord();

// The flags that set a job's fields, followed by `more`.
std::vector<Parameter> JobFlags(const std::vector<Parameter>& more);
// The same, with a job file and a workdir.
std::vector<Parameter> NewJob(std::vector<Parameter> more = {});

}  // namespace muster::cli
