#include "agent/hardware/survey/nvml.h"

#include <link.h>

#include "absl/strings/str_cat.h"
#include "common/text/printable.h"

namespace muster::nvml {

std::optional<Library> Library::Load() {
  // The name without a version can be the toolkit's stub. WSL2 keeps the driver's files apart.
  for (const char* name : {"libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1"}) {
    if (void* handle = ::dlopen(name, RTLD_NOW | RTLD_LOCAL)) return Library(handle);
  }
  return std::nullopt;
}

Library::Library(void* handle) : handle_(handle) {
  const link_map* loaded = nullptr;
  if (::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0) path_ = loaded->l_name;
  stamp_ = StampOf(path_);
}

bool Library::WasReplaced() const { return StampOf(path_) != stamp_; }

std::string Library::Describe(int code) const {
  const auto describe = reinterpret_cast<const char* (*)(int)>(::dlsym(handle_, "nvmlErrorString"));
  return absl::StrCat(describe != nullptr ? Cleaned(describe(code)) : "failed", " (NVML error ",
                      code, ")");
}

std::string Library::Cleaned(const char* text) { return Printable(text != nullptr ? text : ""); }

}  // namespace muster::nvml
