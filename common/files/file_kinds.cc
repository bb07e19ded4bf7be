#include "common/files/file_kinds.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace muster {
namespace {

using Words = std::initializer_list<std::string_view>;

std::string LowerNameOf(std::string_view path) {
  return absl::AsciiStrToLower(path.substr(path.rfind('/') + 1));
}

bool EndsWithAny(std::string_view name, Words ends) {
  return std::ranges::any_of(ends, [&](std::string_view end) { return name.ends_with(end); });
}

bool ContainsAny(std::string_view name, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return absl::StrContains(name, word); });
}

bool NamesASave(std::string_view name) {
  return ContainsAny(name, {"checkpoint", "ckpt", "chkpt", "snapshot", "step", "epoch", "iter"});
}

}  // namespace

std::string_view ParentOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

bool IsLog(std::string_view path, bool is_appended) {
  const std::string name = LowerNameOf(path);
  if (name.ends_with(".txt")) return is_appended || absl::StrContains(name, "log");
  return name == "log" || name == "stdout" || name == "stderr" ||
         absl::StrContains(name, ".tfevents.") ||
         EndsWithAny(name, {".log", ".out", ".err", ".csv", ".tsv", ".jsonl", ".wandb", ".db",
                            ".sqlite", ".sqlite3", "-wal", "-shm", "-journal"});
}

bool IsSample(std::string_view path) {
  return EndsWithAny(LowerNameOf(path), {".png", ".jpg", ".jpeg", ".gif", ".wav", ".mp4"});
}

bool MayBeCheckpoint(std::string_view path) {
  const std::string name = LowerNameOf(path);
  if (IsLog(path) || IsSample(path) || EndsWithAny(name, {".py", ".sh"})) return false;
  return NamesASave(name) || ContainsAny(name, {"model", "state", "weights", "optim", "shard"}) ||
         EndsWithAny(name, {".metadata", ".pt", ".pth", ".bin", ".safetensors", ".pkl", ".npz",
                            ".tar", ".distcp", ".h5", ".keras", ".msgpack"});
}

bool IsShard(std::string_view path) {
  return MayBeCheckpoint(path) && ContainsAny(LowerNameOf(path), {"shard", "rank", ".distcp"});
}

bool MayHoldProgress(std::string_view path) {
  const std::string name = LowerNameOf(path);
  if (EndsWithAny(name, {".db", ".sqlite", ".sqlite3"})) return true;
  if (IsLog(path) || IsSample(path) || ContainsAny(name, {"config", "args", "hparams"}) ||
      EndsWithAny(name, {".py", ".sh", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".md", ".lock"}) ||
      ContainsAny(path, {"/data/", "/datasets/", "/.cache/", "/wandb/"})) {
    return NamesASave(name) && MayBeCheckpoint(path) && !absl::StrContains(name, "config");
  }
  return MayBeCheckpoint(path) || !EndsWithAny(name, {".gz", ".zip", ".tgz", ".parquet", ".arrow"});
}

bool IsMarker(std::string_view path) {
  return ContainsAny(LowerNameOf(path), {"latest", "last_", "progress", "complete", "done"}) &&
         !IsLog(path);
}

std::string_view NumberedFolderOf(std::string_view folder) {
  for (; !folder.empty(); folder = ParentOf(folder)) {
    const std::string name = LowerNameOf(folder);
    if (std::ranges::all_of(name, absl::ascii_isdigit) ||
        (std::ranges::any_of(name, absl::ascii_isdigit) && NamesASave(name))) {
      break;
    }
  }
  return folder;
}

std::string SeriesOf(std::string_view path) {
  const size_t name_start = path.rfind('/') + 1;
  std::string name(path.substr(name_start));
  std::erase_if(name, absl::ascii_isdigit);
  return std::string(path.substr(0, name_start)) + name;
}

}  // namespace muster
