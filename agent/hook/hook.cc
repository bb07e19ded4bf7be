#include "agent/hook/hook.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/status/macros.h"

namespace muster {

absl::StatusOr<fs::path> InstallHook(const fs::path& cache_folder) {
  static const std::string& version = *new std::string([] {
    Hasher hasher;
    for (const HookFile& file : HookFiles()) hasher.Update(absl::StrCat(file.path, file.text));
    return hasher.Finish().substr(0, 16);
  }());
  fs::path folder = fs::absolute(cache_folder) / "hooks" / version;
  for (const HookFile& file : HookFiles()) {
    // By size, since a crash can leave a file empty.
    const fs::path path = folder / file.path;
    std::error_code error;
    if (fs::file_size(path, error) == file.text.size()) continue;
    RETURN_IF_ERROR(MakeFolders(path.parent_path()));
    // Other attempts and agents may be writing the same.
    const fs::path temporary = absl::StrCat(path.native(), ".", RandomHex(4));
    RETURN_IF_ERROR(WriteToFile(temporary, file.text, O_EXCL, 0644));
    if (::rename(temporary.c_str(), path.c_str()) != 0) return FileError("write", path);
  }
  return folder;
}

}  // namespace muster
