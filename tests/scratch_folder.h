#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "common/os/files.h"

namespace muster {

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = testing::TempDir() + "muster-test-XXXXXX";
    path_ = fs::canonical(::mkdtemp(pattern.data()));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() { RemoveAll(path_); }

  const fs::path& path() const { return path_; }

  fs::path Append(const fs::path& name, std::string_view content) const {
    fs::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::app | std::ios::binary) << content;
    return path_ / name;
  }

 private:
  fs::path path_;
};

}  // namespace muster
