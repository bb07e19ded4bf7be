#include "agent/attempt/folder.h"

#include "common/files/path_within.h"

namespace muster {

AttemptFolder AttemptFolder::In(const fs::path& attempts, const std::string& attempt_id) {
  return At(attempts / attempt_id.substr(0, attempt_id.find('.')), attempt_id,
            kAttemptFolderFormat);
}

AttemptFolder AttemptFolder::At(const fs::path& root, const std::string& attempt_id, int format) {
  return {root, format == 1 ? root : root / job_folder::kControl / attempt_id};
}

AttemptFolder AttemptFolder::With(const v1::JobSpec& spec) const {
  return {root, own, spec.workdir().path(), job_folder::CheckpointsOf(spec)};
}

std::vector<fs::path> LastingFolders(const AttemptFolder& folder, const v1::JobSpec& spec) {
  std::vector<fs::path> folders = {folder.root};
  if (!folder.in_place.empty()) folders.push_back(folder.in_place);
  if (folder.checkpoints_stay()) folders.push_back(folder.checkpoints());
  folders.insert(folders.end(), spec.mounts().begin(), spec.mounts().end());
  return folders;
}

std::optional<v1::Announcement> LocateCheckpoint(const AttemptFolder& folder,
                                                 const v1::JobSpec& spec, const std::string& path) {
  const fs::path place = (folder.checkpoints() / path / "").lexically_normal().parent_path();
  const auto holds_it = [&](const fs::path& lasting) { return PathWithin(place, lasting); };
  const std::optional<std::string> within = PathWithin(place, folder.root);
  const auto is_under = [&](std::string_view top) { return within && IsUnder(*within, top); };
  if (path.empty() || within == "." || is_under(job_folder::kScratch) ||
      is_under(job_folder::kControl) || is_under(job_folder::kAfter) ||
      std::ranges::none_of(LastingFolders(folder, spec),
                           [&](const fs::path& each) { return holds_it(each).has_value(); })) {
    return std::nullopt;
  }
  v1::Announcement announcement;
  announcement.set_location(within.value_or(place));
  announcement.set_path(
      holds_it(folder.checkpoints())
          .value_or(holds_it(folder.workdir()).value_or(announcement.location())));
  return announcement;
}

}  // namespace muster
