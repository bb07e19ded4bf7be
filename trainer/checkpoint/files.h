// Files that are whole or absent after a crash. Failures throw std::system_error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace muster {

std::string ReadFile(const std::string& path);

class FileHandle {
 public:
  FileHandle(std::string path, int flags);
  FileHandle(const FileHandle&) = delete;
  FileHandle& operator=(const FileHandle&) = delete;
  ~FileHandle();

  int64_t Size() const;
  std::string ReadAll() const;
  void ReadAt(int64_t offset, void* bytes, int64_t count) const;  // All of them.
  void Write(std::string_view bytes) const;
  void Sync() const;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int descriptor_;
};

// Written under another name, until Commit replaces `path` with it atomically and durably.
class ReplacementFile {
 public:
  explicit ReplacementFile(const std::string& path);

  void Write(std::string_view bytes) const { partial_.Write(bytes); }
  void Commit() const;

 private:
  std::string path_;
  FileHandle partial_;
};

void WriteFile(const std::string& path, std::string_view contents);

// One write(2) in append mode, so that a reader never sees two writers' lines mixed.
void AppendToFile(const std::string& path, std::string_view contents);

// Creates the folder and its parents if need be, and checks that it can be written to.
void PrepareFolder(const std::string& path);

// Makes the folder's list of entries durable.
void SyncFolder(const std::string& path);

}  // namespace muster
