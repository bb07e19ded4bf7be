#include "agent/environment/confinement/shared_inputs.h"

#include <sys/stat.h>

#include <algorithm>

#include "agent/environment/confinement/sandbox.h"
#include "common/os/is_under.h"

namespace muster {

void ProtectSharedInputs(const v1::JobSpec& spec, const Environment& inherited,
                         supervisor::Confinement& confinement) {
  std::vector<std::string> written = confinement.own;
  written.insert(written.end(), spec.mounts().begin(), spec.mounts().end());
  written.insert(written.end(), {spec.workdir().path(), spec.checkpoint_dir()});
  for (const char* name : {"HOME", "HF_HOME"}) {
    if (inherited.contains(name)) written.push_back(inherited.at(name));
  }
  for (const v1::Input& input : spec.inputs()) {
    if (input.source().empty()) continue;
    const std::string source = RealPathOf(input.source());
    const auto is_within = [&](const std::string& path) {
      return path.starts_with('/') && IsUnder(RealPathOf(path), source);
    };
    const auto covers = [&](const std::string& path) { return IsUnder(source, RealPathOf(path)); };
    if (std::ranges::any_of(written, is_within) || std::ranges::any_of(spec.mounts(), covers)) {
      continue;
    }
    // The dot has autofs mount a folder first.
    struct stat info = {};
    if (::stat((source + "/.").c_str(), &info) == 0 ||
        (::stat(source.c_str(), &info) == 0 && S_ISREG(info.st_mode))) {
      confinement.links.push_back({source, info.st_ino});
    }
  }
}

}  // namespace muster
