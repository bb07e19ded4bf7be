// Tells which of a job's files are keys or credentials. The Python SDK has the same rules, and
// tests/cases/credential_cases.py holds both to them.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/files/scan.h"

namespace muster {

struct FoundCredential {
  std::string_view reason;  // A value of Workdir.left_out.
  std::string folder;       // The folder of credentials that it is in, such as ".ssh", or empty.
};

// By path. Every file is judged by its name, and a bounded number by their first bytes too.
std::map<std::string, FoundCredential> FindCredentials(const LocalFiles& files);

// The files and folders in which programs keep credentials, from a home folder.
std::vector<std::string_view> CredentialPlacesInHome();

// Whether a `!` line of a .musterignore file is meant for credentials. One that is meant for
// everything of a kind, such as `!*.json` or `!*/`, is not.
bool CanBringBackCredentials(std::string_view line);

// A .env file, which jobs often need, but not a template of one.
bool IsEnvFile(std::string_view path);

}  // namespace muster
