#include "agent/uplink/identity.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/config/document.h"
#include "common/files/digest.h"
#include "common/os/network.h"
#include "common/status/macros.h"
#include "common/text/names.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr int kIdentityFormat = 1;

// It outlasts the folder's content.
std::string OriginOf(const fs::path& state_folder) {
  std::string machine = ReadFile("/etc/machine-id", kKiB).value_or("");
  absl::StripAsciiWhitespace(&machine);
  if (machine.empty()) machine = HostName();
  return DigestOf(absl::StrCat("muster-origin\n", machine, "\n", state_folder.native()));
}

}  // namespace

std::string ClusterId(const Connection& connection) {
  std::string certificate = connection.ca;
  std::erase_if(certificate, absl::ascii_isspace);
  return DigestOf(certificate).substr(0, 16);
}

absl::StatusOr<Identity> LoadOrMakeIdentity(const fs::path& state_folder,
                                            const std::string& cluster_id, std::string name) {
  using config::Field;
  const fs::path path = state_folder / "identity.yaml";
  Identity stored = {.origin = OriginOf(state_folder)};
  std::string stored_cluster;
  if (FileSize(path) > 0) {
    ASSIGN_OR_RETURN(config::Document document, config::Document::Load(path));
    document.root().ReadKeys({
        {"version",
         [](const Field& f) {
           if (f.Integer(1, INT32_MAX) > kIdentityFormat) {
             f.Fail("is from a newer Muster; upgrade this agent, or give it another --state-dir");
           }
         }},
        {"cluster", [&](const Field& f) { stored_cluster = f.Text(); }},
        {"name", [&](const Field& f) { stored.name = f.Text(); }},
        {"token", [&](const Field& f) { stored.token = f.Text(); }},
    });
    RETURN_IF_ERROR(document.status());
  }
  if (name.empty()) name = ToValidName(stored.name.empty() ? HostName() : stored.name, "node");
  if (stored_cluster == cluster_id && stored.name == name && !stored.token.empty()) return stored;
  Identity made = {name, RandomHex(32), stored.origin};
  RETURN_IF_ERROR(WritePrivateFile(
      path, absl::StrCat("version: ", kIdentityFormat, "\ncluster: \"", cluster_id, "\"\nname: \"",
                         made.name, "\"\ntoken: \"", made.token, "\"\n")));
  return made;
}

}  // namespace muster
