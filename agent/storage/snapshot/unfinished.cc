#include "agent/storage/snapshot/unfinished.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/files/file_kinds.h"
#include "common/files/snapshot.h"
#include "common/text/printable.h"
#include "nlohmann/json.hpp"

namespace muster {
namespace {

// The last record of a zip archive, as torch.save and NumPy write one, is within this of its end.
constexpr int64_t kZipTailBytes = 64 * kKiB + 22;
// The size of a smaller one may vary with the numbers in it.
constexpr int64_t kSmallestSteadySave = 4 * kKiB;
constexpr int64_t kMaxTensorHeaderBytes = 100 * kMiB;

bool AreTensorsWhole(const Fd& input, const std::string& start, int64_t size) {
  int64_t header_size = 0;
  if (start.size() < sizeof header_size) return false;
  std::memcpy(&header_size, start.data(), sizeof header_size);
  if (header_size < 0 || header_size > std::min(size, kMaxTensorHeaderBytes)) return false;
  const auto header = nlohmann::json::parse(
      ReadAt(input, sizeof header_size, header_size, "").value_or(""), nullptr, false);
  return header.is_object() && std::ranges::all_of(header, [&](const nlohmann::json& tensor) {
           const auto offsets = tensor.find("data_offsets");
           return offsets == tensor.end() || !offsets->is_array() || offsets->empty() ||
                  offsets->back() <= size - header_size - std::ssize(start);
         });
}

// Nothing if its format does not tell.
std::optional<bool> IsWhole(const LocalFile& file) {
  const absl::StatusOr<Fd> input = OpenFile(file.location, O_RDONLY | O_NOFOLLOW);
  if (!input.ok()) return std::nullopt;
  const int64_t size = file.entry.size_bytes();
  const std::string& path = file.entry.path();
  const std::string start = ReadAt(*input, 0, 8, "").value_or("");
  if (path.ends_with(".safetensors")) return AreTensorsWhole(*input, start, size);
  // A pickle ends with a full stop, but torch's old format goes on after its first.
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 &&
      start[2] != '\x8a') {
    return ReadAt(*input, size - 1, 1, "").value_or("") == ".";
  }
  if (size == 0 && (path.ends_with(".pkl") || path.ends_with(".pt") || path.ends_with(".pth") ||
                    path.ends_with(".ckpt"))) {
    return false;
  }
  if (!start.starts_with("PK\x03\x04")) return std::nullopt;
  const std::string tail =
      ReadAt(*input, std::max<int64_t>(size - kZipTailBytes, 0), kZipTailBytes, "").value_or("");
  return tail.find("PK\x05\x06") != std::string::npos;
}

bool IsIn(std::string_view path, std::string_view announced) {
  return !announced.empty() && (IsUnder(path, announced) || IsUnder(announced, path));
}

// A save that fails or is told to stop closes its file in good order, however little is in it.
bool HasJustShrunk(const LocalFile& file, const Tree& stored) {
  const auto then = stored.find(file.entry.path());
  if (then == stored.end()) return false;
  const int64_t size = then->second.size_bytes();
  return file.entry.size_bytes() < (size >= kSmallestSteadySave ? size / 10 * 9 : size / 2) &&
         absl::Now() - absl::FromUnixNanos(file.stamp.modified_nanos) < absl::Minutes(1);
}

// Whether another rank's file of the same series is older than that.
bool LeavesShardsBehind(const std::string& path, const LocalFiles& scan, const Paths& written) {
  const std::string series = SeriesOf(path);
  return IsShard(path) && std::ranges::any_of(scan, [&](const auto& item) {
           return !written.contains(item.first) && SeriesOf(item.first) == series;
         });
}

Paths TornFiles(const Ending& ending, const LocalFiles& scan, const Tree& stored) {
  Paths torn;
  for (const auto& [path, file] : scan) {
    if (!file.entry.has_digest() || !Differs(file, stored)) continue;
    const bool is_save = IsPartOfSave(file);
    // An empty one may be a lock.
    const bool was_open = ending.was_cut_off && IsBeingWritten(file, ending.open) &&
                          (is_save || file.entry.size_bytes() > 0);
    const bool is_suspect = was_open || HasJustShrunk(file, stored);
    if ((is_save || was_open) && !IsWhole(file).value_or(!is_suspect)) torn.insert(path);
  }
  if (ending.was_cut_off) {
    for (const std::string& path : HalfReplaced(scan, stored, /*is_strict=*/true))
      torn.insert(path);
  }
  if (!ending.out_of_grace_since) return torn;
  // The kill may have come between two files of a folder, or before another rank's shard.
  const Paths written = WrittenSince(*ending.out_of_grace_since, scan, stored, "");
  for (const std::string& path : written) {
    if (!NumberedFolderOf(ParentOf(path)).empty() || LeavesShardsBehind(path, scan, written)) {
      torn.insert(path);
    }
  }
  return torn;
}

}  // namespace

Paths WrittenSince(absl::Time time, const LocalFiles& scan, const Tree& stored,
                   std::string_view announced) {
  Paths written;
  for (const auto& [path, file] : scan) {
    if (absl::FromUnixNanos(file.changed_nanos) >= time && !IsLog(path) && !IsIn(path, announced) &&
        Differs(file, stored)) {
      written.insert(path);
    }
  }
  return written;
}

std::string SetUnfinishedAside(const Ending& ending, std::string_view announced, const Tree& stored,
                               LocalFiles& scan) {
  Paths torn = ending.is_clean ? Paths() : TornFiles(ending, scan, stored);
  // Unless it was rewritten since, the script has said that it is whole.
  const auto is_vouched_for = [&](const std::string& path) {
    return IsIn(path, announced) || IsIn(path, ending.rescued);
  };
  std::erase_if(torn, is_vouched_for);
  Paths aside = torn;
  if (ending.spoilt_since) aside.merge(WrittenSince(*ending.spoilt_since, scan, stored, announced));
  aside = WholeSaves(aside, scan, stored);
  std::erase_if(aside, is_vouched_for);
  LocalFiles moved;
  for (const std::string& path : aside) {
    const std::string place = absl::StrCat(job_folder::kUnfinished, "/", path);
    if (scan.at(path).entry.has_digest()) (moved[place] = scan.at(path)).entry.set_path(place);
  }
  HoldBack(aside, stored, scan);
  scan.merge(moved);
  if (torn.empty()) return "";
  std::string shown = Quoted(absl::StripPrefix(*torn.begin(), job_folder::InWorkdir("")));
  if (torn.size() > 1) absl::StrAppend(&shown, ", with ", torn.size() - 1, " more,");
  return absl::StrCat(ending.out_of_grace_since ? "`grace` ran out" : "the ranks ended", " while ",
                      shown,
                      " was being saved, so no attempt resumes from it; a `fetch` of this "
                      "`--attempt` has it under unfinished/",
                      ending.out_of_grace_since ? ". Raise `grace` to let such a save end" : "");
}

void TakeLastGood(const fs::path& last_good, absl::Time spoilt_since, LocalFiles& scan) {
  FolderScan kept = ScanFolder(last_good, {}).value_or(FolderScan());
  for (auto& [path, file] : kept.files) {
    // Something may have written through the link.
    if (!file.entry.has_digest() || IsLog(path) ||
        absl::FromUnixNanos(file.stamp.modified_nanos) >= spoilt_since + kFileClockLag) {
      continue;
    }
    file.entry.set_modified_nanos(file.stamp.modified_nanos);
    scan[path] = file;
  }
}

}  // namespace muster
