#include "sdk/cpp/workdir.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/files/path_within.h"
#include "common/files/workdir/credentials.h"
#include "common/files/workdir/digest_cache.h"
#include "common/files/workdir/left_out.h"
#include "common/jobs/bucket_url.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// The files that become one tree.
struct Bundle {
  fs::path root;
  LocalFiles files;
  std::string* digest;  // In the spec.
};

// Absolute, with no ".", ".." or final slash.
fs::path Normal(const fs::path& path) {
  std::error_code ignored;
  const fs::path normal = fs::absolute(path, ignored).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

fs::path Resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

absl::Status BadInput(const fs::path& input, std::string_view problem) {
  return absl::InvalidArgumentError(
      absl::StrCat("the input ", Printable(input.native()), " ", problem));
}

absl::StatusOr<LocatedInput> LocateInput(const fs::path& written, const fs::path& workdir) {
  const fs::path named = Normal(written);
  std::error_code error;
  LocatedInput input = {.location = fs::canonical(named, error)};
  if (error) {
    return BadInput(named, absl::StrCat("cannot be read: ", error.message(),
                                        "; a path that only the nodes have goes under `mounts:`"));
  }
  std::optional<std::string> inside = PathWithin(named, workdir);
  if (!inside) inside = PathWithin(Resolved(named.parent_path()) / named.filename(), workdir);
  input.is_in_workdir = inside.has_value();
  input.path = inside.value_or(named.filename());
  if (!IsSafePath(input.path)) {
    return BadInput(named, "is the whole workdir or file system; name the folders with the data");
  }
  if (!IsUtf8(input.path)) return BadInput(named, "has a name that is not UTF-8; rename it");
  return input;
}

absl::Status Collision(const LocatedInput& input, std::string_view other) {
  return BadInput(input.location, absl::StrCat("would appear as ", Quoted(input.path),
                                               " in the workdir, and collide with ", other));
}

// Empty unless the nodes have the input too.
std::string SharedPath(const LocatedInput& input, const v1::DescribeStorageResponse& storage) {
  for (const std::string& folder : storage.shared_folders()) {
    const std::optional<std::string> within = PathWithin(input.location, Resolved(folder));
    if (within && IsUtf8(*within)) return Normal(fs::path(folder) / *within);
  }
  return "";
}

absl::StatusOr<FolderScan> ScanInput(const LocatedInput& input) {
  FolderScan scan;
  std::error_code ignored;
  if (::access(input.location.c_str(), R_OK) != 0) return FileError("read", input.location);
  if (!fs::is_directory(input.location, ignored)) {
    ASSIGN_OR_RETURN(scan.files[input.path], ScanFile(input.location, input.path));
    return scan;
  }
  ASSIGN_OR_RETURN(scan, ScanFolder(input.location));
  for (auto& [inner_path, file] : std::exchange(scan.files, {})) {
    const std::string path = absl::StrCat(input.path, "/", inner_path);
    file.entry.set_path(path);
    scan.files.emplace_hint(scan.files.end(), path, std::move(file));
  }
  if (scan.files.empty()) {
    scan.files[input.path].entry.set_path(input.path);
    scan.files[input.path].entry.set_folder(true);
  }
  return scan;
}

void Note(const AttachOptions& options, std::string_view text) {
  if (options.on_note) options.on_note(text);
}

void NoteLeftOut(const AttachOptions& options, std::string_view what, const FolderScan& scan) {
  if (const size_t count = scan.left_out.size(); count > 0) {
    Note(options, absl::StrCat("warning: ", what, " is sent without ", scan.left_out.front(),
                               count > 1 ? absl::StrCat(" and ", count - 1, " more") : ""));
  }
}

// "a, b, c and 2 more"
std::string Listed(std::vector<std::string> names) {
  constexpr size_t kMostListed = 8;
  const size_t more = names.size() - std::min(names.size(), kMostListed);
  names.resize(names.size() - more);
  return Printable(absl::StrJoin(names, ", ")) +
         (more > 0 ? absl::StrCat(" and ", more, " more") : "");
}

// What a user could not tell from the workdir's own ignore files.
void NotePrivateFiles(const AttachOptions& options, const WorkdirScan& scan) {
  std::vector<std::string> names;
  names.reserve(scan.credentials.size());
  for (const auto& [path, why] : scan.credentials) {
    names.push_back(absl::StrCat(path, " (", why, ")"));
  }
  if (!names.empty()) {
    Note(options,
         absl::StrCat("left behind ", Listed(std::exchange(names, {})),
                      "; give a job its credentials through `secrets:`, or send one with a "
                      "line such as `",
                      Printable(LineThatBringsBack(scan.credentials.begin()->first)),
                      "` in .musterignore"));
  }
  for (const auto& [path, why] : scan.reasons) {
    if (why == kRepositoryExcludes || why == kGlobalExcludes) names.push_back(path);
  }
  if (!names.empty()) {
    const std::string line = Printable(LineThatBringsBack(names.front()));
    Note(options, absl::StrCat("left behind ", Listed(std::exchange(names, {})),
                               ", which git excludes; send one with a line such as `", line,
                               "` in .musterignore"));
  }
  for (const auto& [path, file] : scan.files) {
    if (IsEnvFile(path) && file.entry.size_bytes() > 0) names.push_back(path);
  }
  if (!names.empty()) {
    Note(options,
         absl::StrCat("sending ", Listed(names),
                      ", which the cluster stores unencrypted; keep passwords and tokens in "
                      "`muster secret set NAME`, and list them under `secrets:`"));
  }
}

// An input was asked for by name, so it goes whole.
void NoteCredentialsInInput(const AttachOptions& options, const std::string& input,
                            const LocalFiles& files) {
  std::set<std::string> names;
  for (const auto& [path, found] : FindCredentials(files)) {
    names.insert(found.folder.empty() ? path : found.folder);
  }
  if (names.empty()) return;
  Note(options, absl::StrCat("warning: the input ", Printable(input),
                             " is sent with credentials: ", Listed({names.begin(), names.end()}),
                             "; give a job those through `secrets:`"));
}

// Whatever could be a path, also inside a shell line or after `--flag=`.
std::set<std::string> PathsIn(const v1::Command& command) {
  std::vector<std::string> texts(command.args().begin(), command.args().end());
  texts.push_back(command.shell());
  std::set<std::string> paths;
  const auto add = [&](std::string_view word) { paths.insert(NormalizedPath(word).value_or(".")); };
  for (const std::string& text : texts) {
    add(text);
    const absl::ByAnyChar separator(" \t\r\n\"'=,;&|<>()");
    for (const std::string_view word : absl::StrSplit(text, separator)) add(word);
  }
  return paths;
}

void NoteIgnoredInCommand(const AttachOptions& options, const v1::Command& command,
                          const fs::path& workdir, const WorkdirScan& scan,
                          const std::set<std::string>& inputs) {
  for (const std::string& path : PathsIn(command)) {
    std::error_code ignored;
    const auto holds_it = [&](const std::string& input) { return IsUnder(path, input); };
    if (!fs::is_regular_file(workdir / path, ignored) || std::ranges::any_of(inputs, holds_it)) {
      continue;
    }
    for (fs::path above = path; !above.empty(); above = above.parent_path()) {
      const auto skipped = scan.skipped.find(above);
      if (skipped == scan.skipped.end() || skipped->second.empty()) continue;
      Note(options, absl::StrCat("warning: the command names ", Printable(path), ", which ",
                                 Printable(skipped->second), " leaves out; if the job reads it, ",
                                 "list it under `inputs:`"));
    }
  }
}

// Also tells the spec what stays behind.
absl::StatusOr<LocalFiles> ChooseWorkdir(const JobFiles& files,
                                         const std::vector<LocatedInput>& inputs, v1::JobSpec& spec,
                                         const AttachOptions& options) {
  if (files.workdir.empty() || !files.sends_workdir) return LocalFiles();
  std::set<std::string> inside;
  for (const LocatedInput& input : inputs) {
    if (input.is_in_workdir) inside.insert(input.path);
  }
  ASSIGN_OR_RETURN(WorkdirScan scan, ScanWorkdir(files.workdir, inside));
  const Tree taken = inputs.empty() ? Tree() : TreeOf(scan.files);
  for (const LocatedInput& input : inputs) {
    if (Collides(taken, input.path)) return Collision(input, "its own; rename one of the two");
  }
  if (spec.has_workdir()) spec.mutable_workdir()->clear_left_out();
  for (const auto& [path, rule] : SummarizeLeftOut(files.workdir, scan)) {
    (*spec.mutable_workdir()->mutable_left_out())[path] = rule;
  }
  if (!options.on_note) return std::move(scan.files);
  if (!scan.git_status.ok()) {
    Note(options, absl::StrCat("warning: tracked files that .gitignore names stay behind, since ",
                               scan.git_status.message()));
  }
  if (const auto largest = LargestSkipped(files.workdir, scan); !largest.empty()) {
    Note(options, absl::StrCat("skipped ", absl::StrJoin(largest, ", "),
                               "; data that the job needs goes under `inputs:`"));
  }
  NoteLeftOut(options, "the workdir", scan);
  NotePrivateFiles(options, scan);
  NoteIgnoredInCommand(options, spec.command(), files.workdir, scan, inside);
  return std::move(scan.files);
}

// Returns the data's path as the nodes will see it.
absl::StatusOr<std::string> AddTrainerData(const JobFiles& files,
                                           const std::vector<LocatedInput>& inputs,
                                           std::string_view as_written, LocalFiles& workdir) {
  const fs::path data = Resolved(files.trainer_data);
  Tree taken = TreeOf(workdir);
  for (const LocatedInput& input : inputs) {
    const std::optional<std::string> within = PathWithin(data, input.location);
    if (within && IsUtf8(*within)) return *within == "." ? input.path : input.path + "/" + *within;
    taken[input.path].set_digest("");
  }
  std::string path = data.lexically_relative(Resolved(files.workdir));
  if (workdir.contains(path) && IsUtf8(path)) return path;
  path = Printable((as_written.empty() ? data : fs::path(as_written)).filename().native());
  while (Collides(taken, path)) path.insert(0, "_");
  ASSIGN_OR_RETURN(workdir[path], ScanFile(files.trainer_data, path));
  return path;
}

absl::Status HashAndUpload(const Transfer& transfer, std::vector<Bundle>& bundles) {
  const char* home = std::getenv("HOME");
  const bool has_home = home != nullptr && *home != '\0';
  const fs::path cache_folder = has_home ? fs::path(home) / ".cache/muster/digests" : fs::path();
  const auto cache_of = [&](const Bundle& bundle) {
    return DigestCache(cache_folder, bundle.root);
  };
  std::vector<LocalFiles*> trees;
  for (Bundle& bundle : bundles) {
    cache_of(bundle).Recall(bundle.files);
    trees.push_back(&bundle.files);
  }
  const auto hash = [&](const ByteCounter& count, const HashedListener& on_hashed) -> absl::Status {
    for (Bundle& each : bundles) RETURN_IF_ERROR(cache_of(each).Hash(each.files, count, on_hashed));
    return absl::OkStatus();
  };
  const absl::StatusOr<std::vector<std::string>> digests = transfer.UploadAll(trees, hash);
  for (size_t i = 0; i < bundles.size(); ++i) {
    if (digests.ok()) *bundles[i].digest = (*digests)[i];
    // The file may not have changed at all, and the cache be wrong.
    if (absl::IsAborted(digests.status())) cache_of(bundles[i]).Forget();
  }
  return digests.status();
}

absl::Status AddBucketInput(const std::string& text, v1::JobSpec& spec) {
  const absl::StatusOr<BucketUrl> url = ParseBucketUrl(text);
  if (!url.ok())
    return absl::InvalidArgumentError(absl::StrCat("an input ", url.status().message()));
  if (std::ranges::count(spec.inputs(), text, &v1::Input::url) == 0)
    *spec.add_inputs() = InputAt(*url);
  return absl::OkStatus();
}

absl::Status Attach(const Transfer& transfer, const JobFiles& files, v1::JobSpec& spec,
                    const AttachOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<LocatedInput> inputs, LocateInputs(files));
  ASSIGN_OR_RETURN(LocalFiles workdir, ChooseWorkdir(files, inputs, spec, options));
  if (!files.trainer_data.empty()) {
    ASSIGN_OR_RETURN(*spec.mutable_trainer()->mutable_data(),
                     AddTrainerData(files, inputs, spec.trainer().data(), workdir));
  }
  std::vector<Bundle> bundles;
  if (!workdir.empty() && !options.is_dry_run) {
    bundles.push_back(
        {Resolved(files.workdir), std::move(workdir), spec.mutable_workdir()->mutable_tree()});
  }
  if (!inputs.empty()) {
    const auto is_local = [](const v1::Input& input) { return input.url().empty(); };
    auto& given = *spec.mutable_inputs();
    given.erase(std::remove_if(given.begin(), given.end(), is_local), given.end());
  }
  for (const LocatedInput& input : inputs) {
    ASSIGN_OR_RETURN(const v1::DescribeStorageResponse storage, transfer.SharedStorage());
    if (const std::string source = SharedPath(input, storage); !source.empty()) {
      v1::Input& shared = *spec.add_inputs();
      shared.set_path(input.path);
      shared.set_source(source);
      continue;
    }
    absl::StatusOr<FolderScan> scan = ScanInput(input);
    if (!scan.ok())
      return BadInput(input.path, "cannot be sent: " + std::string(scan.status().message()));
    NoteLeftOut(options, "the input " + Printable(input.path), *scan);
    NoteCredentialsInInput(options, input.path, scan->files);
    if (options.is_dry_run) continue;
    v1::Input& uploaded = *spec.add_inputs();
    uploaded.set_path(input.path);
    bundles.push_back({input.location, std::move(scan->files), uploaded.mutable_tree()});
  }
  return HashAndUpload(transfer, bundles);
}

}  // namespace

absl::StatusOr<std::vector<LocatedInput>> LocateInputs(const JobFiles& files) {
  std::vector<LocatedInput> inputs;
  for (const fs::path& written : files.inputs) {
    ASSIGN_OR_RETURN(LocatedInput input, LocateInput(written, Resolved(files.workdir)));
    for (const LocatedInput& other : inputs) {
      if (!IsUnder(input.path, other.path) && !IsUnder(other.path, input.path)) continue;
      return Collision(input, absl::StrCat("the input ", Printable(other.location.native()),
                                           "; drop or rename one of the two"));
    }
    inputs.push_back(std::move(input));
  }
  return inputs;
}

absl::Status AttachFiles(const Client& client, const JobFiles& files, v1::JobSpec& spec,
                         const AttachOptions& options) {
  v1::JobSpec attached = spec;
  JobFiles local = files;
  std::erase_if(local.inputs, [](const fs::path& path) { return IsBucketUrl(path.native()); });
  for (const fs::path& path : files.inputs) {
    if (IsBucketUrl(path.native())) RETURN_IF_ERROR(AddBucketInput(path.native(), attached));
  }
  RETURN_IF_ERROR(client.WithTransfer(
      [&](const Transfer& transfer) { return Attach(transfer, local, attached, options); },
      {.on_progress = options.on_progress, .job = attached}));
  spec = std::move(attached);
  return absl::OkStatus();
}

}  // namespace muster
