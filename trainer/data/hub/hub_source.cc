#include "trainer/data/hub/hub_source.h"

#include <algorithm>
#include <set>
#include <system_error>

#include "absl/strings/ascii.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/training/input_error.h"
#include "common/training/json.h"
#include "common/training/trust.h"
#include "trainer/data/hub/cache.h"
#include "trainer/data/hub/download.h"
#include "trainer/data/hub/http.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostListingBytes = 16 << 20;

bool IsCommit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsPathOfPlainNames(std::string_view text) {
  const size_t slash = text.find('/');
  return IsPlainName(text.substr(0, slash)) &&
         (slash == std::string_view::npos || IsPathOfPlainNames(text.substr(slash + 1)));
}

// The repository that an address on the hub belongs to; empty if it names none.
std::string RepositoryAt(std::string_view path) {
  constexpr std::string_view kCached = "/api/resolve-cache/models/";
  if (path.starts_with(kCached)) {
    path.remove_prefix(kCached.size());
    const size_t slash = path.find('/');
    if (IsCommit(path.substr(slash + 1, 40))) return std::string(path.substr(0, slash));
    return std::string(path.substr(0, path.find('/', slash + 1)));
  }
  const size_t end = path.find("/resolve/", 1);
  return end == std::string_view::npos ? "" : std::string(path.substr(1, end - 1));
}

class HubSource final : public ModelSource {
 public:
  HubSource(const TrainerOptions& options, FetchSettings settings)
      : ModelSource(options.model),
        http_(HubEnvironment::Read(), std::move(settings)),
        cache_(http_.environment().cache, options.model),
        trusted_(options.trusted_models),
        revision_(options.revision),
        repository_(options.model) {
    if (!IsPathOfPlainNames(revision_)) {
      throw InputError("revision " + Quoted(revision_) + " is not a branch, a tag or a commit");
    }
    const std::string cached = IsCommit(revision_) ? revision_ : cache_.Commit(revision_);
    const bool is_cached = IsCommit(cached) && cache_.File(cached, "config.json");
    try {
      if (http_.environment().offline) throw HubUnreachable("HF_HUB_OFFLINE is set: unset it");
      if (is_cached) {
        Resolve();
      } else {
        http_.Retry([&] { Resolve(); });
      }
      cache_.RememberCommit(revision_, commit_);
      cache_.RememberRenaming(repository_);
    } catch (const HubUnreachable& error) {
      outage_ = error.what();
      if (!is_cached) ThrowNotCached("config.json");
      if (!http_.environment().offline) http_.Report("using the cached model; " + outage_);
      commit_ = cached;
      MoveTo(IsRepositoryName(cache_.Renaming()) ? cache_.Renaming() : repository_);
    }
  }

  std::string repository() const override { return repository_; }
  std::string commit() const override { return commit_; }
  std::string outage() const override { return outage_; }

 private:
  void MoveTo(const std::string& repository) {
    RequireTrustedModel(trusted_, repository);
    repository_ = repository;
  }

  // Learns the repository's true name, the commit, and if possible its files.
  void Resolve() {
    std::string body;
    const HttpResponse response =
        http_.Send({.path = "/api/models/" + repository_ + "/revision/" + EscapeForUrl(revision_),
                    .body = [&](long, std::string_view bytes) {
                      if (body.append(bytes).size() <= kMostListingBytes) return;
                      throw InputError("the hub's description of the model is larger than " +
                                       FormatBytes(kMostListingBytes) + ": choose another model");
                    }});
    if (response.status == 200 && body.starts_with('{')) {
      ReadListing(ParseJson(body, "the hub's description of the model"));
    } else if (response.status == 401 || !response.Header("x-error-code").empty()) {
      Refuse(response);
    }
    if (commit_.empty()) {  // Some mirrors serve only files.
      const HttpResponse config = Head(revision_, "config.json");
      if (config.status >= 400) Refuse(config);
      commit_ = config.Header("x-repo-commit");
    }
    if (!IsCommit(commit_)) {
      commit_.clear();
      throw HubUnreachable("what answers is not a model hub: check HF_ENDPOINT and https_proxy");
    }
    RequireTrustedModel(trusted_, repository_);
  }

  void ReadListing(const Json& listing) {
    const std::string* id = StringIn(FieldOf(listing, "id"));
    if (id && IsRepositoryName(*id)) MoveTo(*id);
    if (const std::string* commit = StringIn(FieldOf(listing, "sha"))) commit_ = *commit;
    for (const Json& file : FieldOf(listing, "siblings")) {
      if (const std::string* name = StringIn(FieldOf(file, "rfilename"))) listed_.insert(*name);
    }
  }

  std::string PathOf(const std::string& revision, const std::string& name) const {
    return "/" + repository_ + "/resolve/" + EscapeForUrl(revision) + "/" + name;
  }

  HttpResponse Head(const std::string& revision, const std::string& name) {
    HttpResponse response = http_.Send({.path = PathOf(revision, name)});
    for (const std::string& path : response.hub_redirects) {
      if (IsRepositoryName(RepositoryAt(path))) MoveTo(RepositoryAt(path));
    }
    return response;
  }

  std::optional<RemoteFile> Look(const std::string& name) {
    HttpResponse response;
    response.status = 404;
    if (listed_.empty() ? !cache_.IsAbsent(commit_, name) : listed_.contains(name)) {
      http_.Retry([&] { response = Head(commit_, name); });
    }
    const std::string code = response.Header("x-error-code");
    if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
      cache_.RememberAbsent(commit_, name);
      return std::nullopt;
    }
    if (response.status >= 400) Refuse(response);

    std::string etag = response.Header("x-linked-etag");
    if (etag.empty()) etag = response.Header("etag");
    if (etag.starts_with("W/")) etag.erase(0, 2);
    std::erase(etag, '"');
    std::optional<int64_t> size = response.NumericHeader("x-linked-size");
    if (!size) size = response.NumericHeader("content-length");
    if (!size || !IsPlainName(etag)) {
      throw InputError("the hub gives no size or no usable ETag for " + name +
                       ": check HF_ENDPOINT");
    }
    return RemoteFile{name, PathOf(commit_, name), etag, *size};
  }

  std::optional<fs::path> Fetch(const std::string& name, int64_t most_bytes) override {
    if (auto path = cache_.File(commit_, name); path || !outage_.empty()) return path;
    const std::optional<RemoteFile> file = Look(name);
    if (!file) return std::nullopt;
    if (file->size > most_bytes) ThrowTooLarge(name, most_bytes);
    try {
      Download(http_, cache_, *file);
      return cache_.Link(commit_, name, file->etag);
    } catch (const std::system_error& error) {
      throw InputError("cannot keep " + name + " (" + FormatBytes(file->size) + ") in the cache: " +
                       error.what() + "; set HF_HOME to a writable folder with room");
    }
  }

  bool Has(const std::string& name) override {
    const bool is_cached = cache_.File(commit_, name).has_value();
    if (!outage_.empty()) return is_cached;
    try {
      return Look(name).has_value();  // Even if it is cached: other nodes will need the token.
    } catch (const HubUnreachable&) {
      if (!is_cached) throw;
      return true;
    }
  }

  void ConfirmAbsent(const std::string& name) const override {
    if (!outage_.empty() && !cache_.IsAbsent(commit_, name)) ThrowNotCached(name);
  }

  [[noreturn]] void ThrowNotCached(const std::string& name) const {
    throw HubUnreachable(name + " of the model " + Quoted(repository_) + " is not in " +
                         http_.environment().cache.string() + ", and " + outage_);
  }

  [[noreturn]] void Refuse(const HttpResponse& response) const {
    const HubEnvironment& environment = http_.environment();
    const std::string model = "the model " + Quoted(repository_);
    const std::string code = response.Header("x-error-code");
    const bool has_token = !environment.token.empty();
    const std::string token = "the token in " + environment.token_origin;
    const std::string give_token = "set HF_TOKEN (in a job, `secrets: [HF_TOKEN]`)";
    if (code == "GatedRepo") {
      const std::string gated = model + " is gated: accept its terms on its page on the hub, and ";
      if (!has_token) throw HubNeedsToken(gated + give_token);
      throw InputError(gated + "check that " + token + " is of that account");
    }
    if (code == "RevisionNotFound") {
      throw InputError(model + " has no revision " + Quoted(revision_) +
                       ": name one of its branches, tags or commits");
    }
    if (response.status == 401 && has_token && code != "RepoNotFound") {
      throw InputError("the hub rejects " + token + ": replace it with a valid one");
    }
    if (response.status == 401 || response.status == 403 || response.status == 404) {
      const std::string hidden =
          model + " is not a folder, and the hub has no such model or keeps it private (HTTP " +
          std::to_string(response.status) + "): check the name, or ";
      if (!has_token) throw HubNeedsToken(hidden + give_token);
      throw InputError(hidden + "that " + token + " may read it");
    }
    throw HubUnreachable("the hub answers with HTTP " + std::to_string(response.status) +
                         ": check HF_ENDPOINT and https_proxy");
  }

  HttpClient http_;
  RepositoryCache cache_;  // Under the name that the user gave, as huggingface_hub has it.
  std::vector<std::string> trusted_;
  std::string revision_;
  std::string repository_;
  std::string commit_;
  std::set<std::string> listed_;  // Empty if the hub gave no list.
  std::string outage_;
};

}  // namespace

bool IsPlainName(std::string_view name) {
  return !name.empty() && name.size() <= 200 && name[0] != '.' &&
         absl::AsciiStrToLower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") ==
             std::string::npos;
}

bool IsRepositoryName(std::string_view name) {
  // The cache writes the slash as two dashes.
  return name.size() <= 200 && std::ranges::count(name, '/') <= 1 && IsPathOfPlainNames(name) &&
         name.find("--") == std::string_view::npos;
}

std::unique_ptr<ModelSource> OpenHubSource(const TrainerOptions& options, FetchSettings settings) {
  return std::make_unique<HubSource>(options, std::move(settings));
}

}  // namespace muster
