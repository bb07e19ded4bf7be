#include "agent/snapshot/unfinished.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/file_kinds.h"
#include "common/files/snapshot.h"
#include "common/text/printable.h"
#include "nlohmann/json.hpp"

namespace muster {
namespace {

// The last record of a zip archive, as torch.save and NumPy write one, is within this of its end.
constexpr int64_t kZipTailBytes = 64 * kKiB + 22;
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
  if (size == 0 && (path.ends_with(".pt") || path.ends_with(".pth") || path.ends_with(".ckpt"))) {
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

Paths TornFiles(const Ending& ending, const LocalFiles& scan, const Tree& stored) {
  Paths torn;
  for (const auto& [path, file] : scan) {
    if (!file.entry.has_digest() || !Differs(file, stored)) continue;
    const bool is_save = IsPartOfSave(file);
    // An empty one may be a lock.
    const bool was_open = ending.was_cut_off && IsBeingWritten(file, ending.open) &&
                          (is_save || file.entry.size_bytes() > 0);
    if ((is_save || was_open) && !IsWhole(file).value_or(!was_open)) torn.insert(path);
  }
  if (!ending.out_of_grace_since) return torn;
  // The kill may have come between two files of a folder.
  for (const std::string& path : WrittenSince(*ending.out_of_grace_since, scan, stored, "")) {
    if (!NumberedFolderOf(ParentOf(path)).empty()) torn.insert(path);
  }
  return torn;
}

}  // namespace

Paths WrittenSince(absl::Time time, const LocalFiles& scan, const Tree& stored,
                   std::string_view announced) {
  Paths written;
  for (const auto& [path, file] : scan) {
    if (absl::FromUnixNanos(file.changed_nanos) >= time && !IsLog(path) && !IsIn(path, announced) &&
        Differs(file, stored) && (!file.entry.folder() || NumberedFolderOf(path) == path)) {
      written.insert(path);
    }
  }
  return written;
}

std::string SetUnfinishedAside(const Ending& ending, std::string_view announced, const Tree& stored,
                               LocalFiles& scan) {
  Paths torn = ending.is_clean ? Paths() : TornFiles(ending, scan, stored);
  // Unless it was rewritten since, the script has said that it is whole.
  std::erase_if(torn, [&](const std::string& path) { return IsIn(path, announced); });
  Paths aside = torn;
  if (ending.spoilt_since) aside.merge(WrittenSince(*ending.spoilt_since, scan, stored, announced));
  aside = WholeSaves(aside, scan, stored);
  std::erase_if(aside, [&](const std::string& path) { return IsIn(path, announced); });
  LocalFiles moved;
  for (const std::string& path : aside) {
    const std::string place = absl::StrCat(job_folder::kUnfinished, "/", path);
    if (scan.at(path).entry.has_digest()) (moved[place] = scan.at(path)).entry.set_path(place);
  }
  HoldBack(aside, stored, scan);
  scan.merge(moved);
  if (torn.empty()) return "";
  const std::string shown = Quoted(absl::StripPrefix(*torn.begin(), job_folder::InWorkdir("")));
  return absl::StrCat(
      ending.out_of_grace_since ? "`grace` ran out" : "the ranks ended", " while ", shown,
      " was being saved, so no attempt resumes from it; `fetch` has it under unfinished/",
      ending.out_of_grace_since ? ". Raise `grace` to let such a save end" : "");
}

}  // namespace muster
