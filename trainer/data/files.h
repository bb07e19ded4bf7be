// common/os/files.h for the trainer, which reports failures by exception, as LibTorch does.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "common/os/files.h"

namespace muster {

// These throw std::system_error with the status's message, so that one handler catches them
// together with the errors of std::filesystem. So does everything below.
void OrThrow(const absl::Status& status);

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  OrThrow(result.status());
  return *std::move(result);
}

void ReadExactly(const Fd& file, int64_t offset, std::span<char> bytes, const fs::path& path);
void WriteAt(const Fd& file, int64_t offset, std::string_view bytes, const fs::path& path);

// Written under another name, until Commit replaces `path` with it atomically and durably.
class ReplacementFile {
 public:
  explicit ReplacementFile(const fs::path& path);

  void Write(std::string_view bytes) const { OrThrow(WriteAll(file_, bytes, partial_)); }
  void Commit() const { OrThrow(CommitFile(file_, partial_, path_)); }

 private:
  fs::path path_, partial_;
  Fd file_;
};

void ReplaceFile(const fs::path& path, std::string_view content);

// Makes the folder and its parents if need be, and checks that it can be written to.
void PrepareFolder(const fs::path& path);

}  // namespace muster
