#include "agent/attempt/files.h"

#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using StampedFiles = google::protobuf::RepeatedPtrField<store::v1::StampedFile>;

absl::Status DownloadAndStamp(const Tree& tree, const fs::path& folder, const Transfer& transfer,
                              StampedFiles& stamps) {
  RETURN_IF_ERROR(transfer.Download(tree, folder));
  // File times are coarse, so a job that writes at once could otherwise leave a stamp unchanged.
  const auto earlier = fs::file_time_type::clock::now() - std::chrono::seconds(2);
  for (const auto& [path, entry] : tree) {
    store::v1::StampedFile& stamped = *stamps.Add();
    stamped.set_path(path);
    stamped.set_content(entry.has_digest() ? entry.digest() : entry.link_target());
    if (!entry.has_digest()) continue;
    std::error_code ignored;
    fs::last_write_time(folder / path, earlier, ignored);
    const FileStamp stamp = StampOf(folder / path);
    stamped.set_inode(stamp.inode);
    stamped.set_size_bytes(stamp.size);
    stamped.set_modified_nanos(stamp.modified_nanos);
  }
  return absl::OkStatus();
}

// Unchanged files also get their digests back, which spares reading them.
void MarkInherited(const StampedFiles& stamps, LocalFiles& files) {
  for (const store::v1::StampedFile& stamped : stamps) {
    const auto found = files.find(stamped.path());
    if (found == files.end()) continue;
    v1::FileEntry& entry = found->second.entry;
    const FileStamp then = {stamped.inode(), stamped.size_bytes(), stamped.modified_nanos()};
    entry.set_inherited(found->second.stamp == then &&
                        (entry.has_digest() || entry.link_target() == stamped.content()));
    if (entry.inherited() && entry.has_digest()) entry.set_digest(stamped.content());
  }
}

absl::StatusOr<LocalFiles> Scan(const fs::path& root, const ScanOptions& options,
                                std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(FolderScan scan, ScanFolder(root, options));
  if (const size_t count = scan.left_out.size(); count > 0) {
    warnings.push_back(absl::StrCat(scan.left_out.front(),
                                    count > 1 ? absl::StrCat(" and ", count - 1, " more") : "",
                                    " could not be saved"));
  }
  return std::move(scan.files);
}

absl::StatusOr<LocalFiles> WorkdirOutputs(const LaunchRecord& launch, const AttemptFolder& folder,
                                          std::vector<std::string>& warnings) {
  const v1::JobSpec& spec = launch.assignment().spec();
  const bool is_in_place = !spec.workdir().path().empty();
  const fs::path root = is_in_place ? fs::path(spec.workdir().path()) : folder.workdir();
  LocalFiles files;
  for (const std::string& path : spec.outputs()) {
    ASSIGN_OR_RETURN(LocalFiles listed, Scan(root, {.under = *NormalizedPath(path)}, warnings));
    // On the other nodes it is usual: rank 0 writes the outputs.
    if (listed.empty() && launch.assignment().node_index() == 0) {
      warnings.push_back(absl::StrCat("the output ", Quoted(path), " is missing or empty"));
    }
    files.merge(listed);
  }
  // What a job changes in place is already where its user looks for it.
  if (!spec.outputs().empty() || is_in_place) return files;
  const auto is_cache = [](const fs::path& path) { return path.filename() == "__pycache__"; };
  ASSIGN_OR_RETURN(files, Scan(root, {.skip_folder = is_cache}, warnings));
  MarkInherited(launch.workdir(), files);
  std::erase_if(files, [](const auto& file) { return file.second.entry.inherited(); });
  return files;
}

}  // namespace

absl::StatusOr<LaunchRecord> PrepareFiles(const v1::Assignment& assignment,
                                          const AttemptFolder& folder, const Transfer& transfer) {
  LaunchRecord launch;
  RETURN_IF_ERROR(MakeFolders(folder.output()));
  const std::string& workdir_digest = assignment.spec().workdir().tree();
  ASSIGN_OR_RETURN(const Tree workdir,
                   workdir_digest.empty() ? Tree() : transfer.LoadTree(workdir_digest));
  RETURN_IF_ERROR(DownloadAndStamp(workdir, folder.workdir(), transfer, *launch.mutable_workdir()));
  const auto load = [&](const std::string& digest) { return transfer.LoadTree(digest); };
  ASSIGN_OR_RETURN(const Tree checkpoints, CheckpointFolder(assignment.resume(), load));
  RETURN_IF_ERROR(
      DownloadAndStamp(checkpoints, folder.checkpoints(), transfer, *launch.mutable_checkpoints()));
  return launch;
}

absl::StatusOr<std::string> SaveOutputs(const LaunchRecord& launch, const AttemptFolder& folder,
                                        const Transfer& transfer,
                                        std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(LocalFiles files, Scan(folder.output(), {}, warnings));
  ASSIGN_OR_RETURN(LocalFiles from_workdir, WorkdirOutputs(launch, folder, warnings));
  Tree taken = TreeOf(files);
  for (auto& [path, file] : from_workdir) {
    for (std::string spare = "workdir"; Collides(taken, file.entry.path()); spare += "_") {
      file.entry.set_path(absl::StrCat(spare, "/", path));
    }
    const std::string free_path = file.entry.path();
    taken[free_path] = file.entry;
    files[free_path] = std::move(file);
  }
  if (files.empty()) return "";
  return transfer.Upload(files);
}

absl::StatusOr<std::string> SaveCheckpointFolder(const LaunchRecord& launch,
                                                 const AttemptFolder& folder,
                                                 const Transfer& transfer,
                                                 std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(LocalFiles files, Scan(folder.checkpoints(), {}, warnings));
  if (files.empty() && launch.checkpoints().empty()) return "";
  MarkInherited(launch.checkpoints(), files);
  return transfer.Upload(files);
}

}  // namespace muster
