#include "common/files/workdir/credentials.h"

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/workdir/left_out.h"
#include "common/text/decode.h"

namespace muster {
namespace {

// These end a path, in whole names.
constexpr std::string_view kFolders[] = {
    ".aws",   ".azure", ".config/gcloud", ".config/gh", ".config/muster", ".config/rclone",
    ".gnupg", ".kube",  ".oci",           ".ssh",       ".password-store"};
constexpr std::string_view kFiles[] = {".boto",
                                       ".cargo/credentials",
                                       ".cargo/credentials.toml",
                                       ".config/git/credentials",
                                       ".databrickscfg",
                                       ".docker/config.json",
                                       ".dockercfg",
                                       ".dvc/config.local",
                                       ".git-credentials",
                                       ".huggingface/token",
                                       ".modal.toml",
                                       ".my.cnf",
                                       ".netrc",
                                       ".pgpass",
                                       ".pypirc",
                                       ".s3cfg",
                                       ".streamlit/secrets.toml",
                                       ".terraformrc",
                                       ".vault-token",
                                       "_netrc",
                                       "containers/auth.json",
                                       "credentials.tfrc.json",
                                       "huggingface/stored_tokens",
                                       "huggingface/token",
                                       "kaggle.json",
                                       "netrc",
                                       "rclone.conf"};
constexpr std::string_view kKeyNames[] = {"id_dsa",     "id_ecdsa",      "id_ecdsa_sk",
                                          "id_ed25519", "id_ed25519_sk", "id_rsa"};
constexpr std::string_view kKeyStoreEndings[] = {".jks", ".keytab", ".p12", ".pfx", ".ppk"};
constexpr std::string_view kKeyEndings[] = {".der", ".key", ".p8", ".pem"};
constexpr std::string_view kTellingWords[] = {"account", "admin", "auth", "backup", "cred",
                                              "id_",     "key",   "priv", "secret", "token"};
constexpr std::string_view kTemplateEndings[] = {".dist", ".example", ".sample", ".template"};

constexpr int64_t kBytesRead = 16 * kKiB;
constexpr int64_t kSmallestCredential = 32;
// Reading every small file would double the time that a large workdir takes.
constexpr size_t kMostFilesRead = 2000;
// More files than this of one folder and extension are data, and come last.
constexpr int kMostAlike = 100;

std::string_view NameOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool EndsInAny(std::string_view text, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](auto ending) { return text.ends_with(ending); });
}

bool IsAny(std::string_view path, std::span<const std::string_view> places) {
  return std::ranges::any_of(places, [&](std::string_view place) {
    return path.ends_with(place) &&
           (path.size() == place.size() || path[path.size() - place.size() - 1] == '/');
  });
}

// The outermost one, which may be `path` itself; empty if there is none.
std::string_view CredentialFolderOf(std::string_view path) {
  if (!path.starts_with('.') && !absl::StrContains(path, "/.")) return "";
  for (size_t end = 0; end != std::string_view::npos;) {
    end = path.find('/', end + 1);
    if (IsAny(path.substr(0, end), kFolders)) return path.substr(0, end);
  }
  return "";
}

std::string_view ReasonByName(std::string_view path) {
  if (IsAny(path, kKeyNames) || EndsInAny(path, kKeyStoreEndings)) return kIsPrivateKey;
  return IsAny(path, kFiles) ? kIsCredentials : "";
}

bool IsLoneToken(std::string_view text) {
  const bool has_prefix = absl::ConsumePrefix(&text, "hf_") || absl::ConsumePrefix(&text, "ghp_") ||
                          absl::ConsumePrefix(&text, "github_pat_");
  return has_prefix && text.size() >= 30 &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// Takes the tag and the length of a DER sequence off `bytes`, and returns that length.
std::optional<size_t> ConsumeSequence(std::string_view& bytes) {
  if (bytes.size() < 4 || bytes[0] != 0x30) return std::nullopt;
  const auto at = [&](size_t i) -> size_t { return static_cast<uint8_t>(bytes[i]); };
  if (at(1) == 0x80 || at(1) > 0x82) return std::nullopt;
  const size_t more = at(1) < 0x80 ? 0 : at(1) - 0x80;
  const size_t length = more == 2 ? at(2) << 8 | at(3) : at(1 + more);
  bytes.remove_prefix(2 + more);
  return length;
}

// PKCS #8, PKCS #1 and SEC 1 begin with a version, which certificates and public keys do not.
bool IsDerPrivateKey(std::string_view bytes) {
  using namespace std::string_view_literals;
  constexpr std::string_view kEncryptionScheme = "\x06\x09\x2A\x86\x48\x86\xF7\x0D\x01\x05";
  const std::optional<size_t> length = ConsumeSequence(bytes);
  if (length != bytes.size()) return false;
  if (bytes.starts_with("\x02\x01\x00"sv) || bytes.starts_with("\x02\x01\x01"sv)) return true;
  return ConsumeSequence(bytes) && bytes.starts_with(kEncryptionScheme);
}

// What the AWS console offers for download, whose columns have changed over the years.
bool IsAmazonsTable(std::string_view text) {
  const std::string header = absl::AsciiStrToLower(text.substr(0, text.find('\n')));
  const auto has = [&](std::string_view column) { return absl::StrContains(header, column); };
  return header.starts_with("awsaccesskeyid=") ||
         ((header.starts_with("user name,") || header.starts_with("access key id,")) &&
          (has(",secret access key") || has(",password,console ")));
}

// Code or prose that quotes a key is no key, so the file must also begin as its kind does.
std::string_view ReasonByContent(std::string_view path, std::string_view bytes) {
  if (IsDerPrivateKey(bytes)) return kIsPrivateKey;
  const DecodedText decoded = DecodeText(bytes);
  const std::string_view text = absl::StripAsciiWhitespace(decoded.text);
  const auto has = [&](std::string_view part) { return absl::StrContains(text, part); };
  const auto has_line = [&](std::string_view start) {
    return text.starts_with(start) || has(absl::StrCat("\n", start));
  };
  const bool has_key = has("PRIVATE KEY-----") || has("PRIVATE KEY BLOCK-----");
  const bool is_pem = text.starts_with("-----BEGIN ") || text.starts_with("Bag Attributes") ||
                      EndsInAny(path, kKeyEndings);
  if ((has_key && is_pem) || text.starts_with("PuTTY-User-Key-File-") ||
      has_line("AGE-SECRET-KEY-1")) {
    return kIsPrivateKey;
  }
  if (text.starts_with("muster backup 1\n") || text.starts_with("muster-secret-key-")) {
    return kIsClusterState;
  }
  const bool is_yaml = has_line("token:") && has_line("address:") && has_line("ca:");
  const bool is_json = text.starts_with('{');
  if ((is_yaml || (is_json && has("token") && has("address"))) &&
      has("-----BEGIN CERTIFICATE-----")) {
    return kHoldsToken;
  }
  const bool is_googles =
      is_json && ((has("\"private_key\"") && (has_key || has("\"service_account\""))) ||
                  (has("\"authorized_user\"") && has("\"refresh_token\"")));
  const bool is_amazons =
      (text.starts_with('[') && has_line("aws_secret_access_key")) || IsAmazonsTable(text);
  const bool is_kubeconfig = (has_line("kind: Config\n") || has_line("kind: Config\r")) &&
                             (has(" client-key-data:") || has(" token:"));
  const bool is_npms = NameOf(path) == ".npmrc" && (has("_auth") || has("_password"));
  return is_googles || is_amazons || is_kubeconfig || is_npms || IsLoneToken(text) ? kIsCredentials
                                                                                   : "";
}

// What cannot be read here fails the upload, with its own message.
std::string HeadOf(const LocalFile& file) {
  const absl::StatusOr<Fd> opened = OpenFile(file.location, O_RDONLY | O_NONBLOCK);
  return opened.ok() ? ReadAt(*opened, 0, kBytesRead, file.location).value_or("") : "";
}

bool HasTellingName(std::string_view path) {
  const std::string name = absl::AsciiStrToLower(NameOf(path));
  return std::ranges::any_of(kTellingWords,
                             [&](auto word) { return absl::StrContains(name, word); });
}

bool IsAlwaysRead(std::string_view path, int64_t size) {
  const bool is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
  return EndsInAny(path, kKeyEndings) || NameOf(path) == ".npmrc" ||
         (is_yaml && size <= kBytesRead);
}

// Keeps the likeliest: those with few of their like, then telling names, then those near the top.
void KeepLikeliest(std::vector<const LocalFiles::value_type*>& files) {
  if (files.size() <= kMostFilesRead) return;
  absl::flat_hash_map<std::string, int> alike;
  for (const auto* file : files) ++alike[PatternFor(file->first)];
  std::vector<std::tuple<bool, bool, ptrdiff_t, size_t>> ranks;
  for (const auto* file : files) {
    const std::string& path = file->first;
    ranks.emplace_back(alike[PatternFor(path)] > kMostAlike, !HasTellingName(path),
                       std::ranges::count(path, '/'), ranks.size());
  }
  std::ranges::nth_element(ranks, ranks.begin() + kMostFilesRead);
  const auto all = std::exchange(files, {});
  for (size_t i = 0; i < kMostFilesRead; ++i) files.push_back(all[std::get<3>(ranks[i])]);
}

// Dotfiles are often kept under other names, with links such as .netrc -> dotfiles/netrc.
void AddTargetsOfLinks(const LocalFiles& files, std::map<std::string, FoundCredential>& found) {
  std::vector<std::string> pending;
  pending.reserve(found.size());
  for (const auto& [path, credential] : found) pending.push_back(path);
  while (!pending.empty()) {
    const std::string link = std::move(pending.back());
    pending.pop_back();
    const v1::FileEntry& entry = files.at(link).entry;
    if (!entry.has_link_target()) continue;
    const fs::path joined = (fs::path(link).parent_path() / entry.link_target()).lexically_normal();
    const std::string target(absl::StripSuffix(joined.native(), "/"));
    for (auto it = files.lower_bound(target); it != files.end() && it->first.starts_with(target);
         ++it) {
      if (!IsUnder(it->first, target)) continue;
      const FoundCredential behind = {found.at(link).reason, it->first == target ? "" : target};
      if (found.emplace(it->first, behind).second) pending.push_back(it->first);
    }
  }
}

}  // namespace

std::map<std::string, FoundCredential> FindCredentials(const LocalFiles& files) {
  std::map<std::string, FoundCredential> found;
  const auto read = [&](const LocalFiles::value_type& file) {
    const std::string_view reason = ReasonByContent(file.first, HeadOf(file.second));
    if (!reason.empty()) found[file.first] = {reason};
  };
  std::vector<const LocalFiles::value_type*> candidates;
  for (const auto& file : files) {
    const std::string& path = file.first;
    const int64_t size = file.second.entry.size_bytes();
    if (const std::string_view folder = CredentialFolderOf(path); !folder.empty()) {
      found[path] = {kIsCredentials, std::string(folder)};
    } else if (const std::string_view reason = ReasonByName(path); !reason.empty()) {
      found[path] = {reason};
    } else if (size > 0 && IsAlwaysRead(path, size)) {
      read(file);
    } else if (size >= kSmallestCredential && (size <= kBytesRead || HasTellingName(path))) {
      candidates.push_back(&file);
    }
  }
  KeepLikeliest(candidates);
  for (const auto* file : candidates) read(*file);
  AddTargetsOfLinks(files, found);
  return found;
}

std::vector<std::string_view> CredentialPlacesInHome() {
  std::vector<std::string_view> places = {".cache/huggingface/stored_tokens",
                                          ".cache/huggingface/token",
                                          ".config/containers/auth.json",
                                          ".config/kaggle",
                                          ".kaggle",
                                          ".npmrc",
                                          ".terraform.d/credentials.tfrc.json"};
  places.insert(places.end(), std::begin(kFolders), std::end(kFolders));
  places.insert(places.end(), std::begin(kFiles), std::end(kFiles));
  return places;
}

bool CanBringBackCredentials(std::string_view line) {
  if (!absl::ConsumePrefix(&line, "!")) return false;
  line = absl::StripSuffix(line, "/");
  const std::string_view name = absl::StripPrefix(NameOf(line), ".");
  return name.find_first_of("*?[") != 0 || EndsInAny(name, kKeyEndings) ||
         EndsInAny(name, kKeyStoreEndings) || !CredentialFolderOf(line).empty();
}

bool IsEnvFile(std::string_view path) {
  const std::string_view name = NameOf(path);
  return (name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc") &&
         !EndsInAny(name, kTemplateEndings);
}

}  // namespace muster
