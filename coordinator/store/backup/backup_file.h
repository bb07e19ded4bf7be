// A backup's file: a heading line, entries, and the SHA-256 of all that. An entry is a kind, a
// count, and that many fields, each after its size. Counts and sizes have 32 bits, big-endian.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/files/digest.h"
#include "common/os/files.h"
#include "coordinator/store/sql.h"

namespace muster {

// In the order in which they come.
enum class EntryKind : char {
  kHeader = 'H',  // The schema's version, the epoch, and the time in seconds since 1970.
  kTable = 'T',   // Its name and its columns, for the rows that follow.
  kRow = 'R',     // Values, from EncodeValue.
  kFile = 'F',    // Its path in a state folder, for the data that follows.
  kData = 'D',
  kEnd = 'E',
};

struct BackupEntry {
  EntryKind kind;
  std::vector<std::string> fields;
};

std::string EncodeValue(const sql::Value& value);
// The result points into `field`. Nothing if it is malformed.
std::optional<sql::Value> DecodeValue(std::string_view field);

using ByteSink = std::function<absl::Status(std::string_view)>;

class BackupWriter {
 public:
  explicit BackupWriter(ByteSink sink);

  absl::Status Add(EntryKind kind, const std::vector<std::string>& fields);
  absl::Status Finish();

 private:
  absl::Status Flush();

  const ByteSink sink_;
  Hasher hasher_;
  std::string buffer_;
};

// Every fault of the file is INVALID_REQUEST.
class BackupReader {
 public:
  static absl::StatusOr<BackupReader> Open(const fs::path& path);

  // The first is kHeader. kEnd comes only once the checksum has been found right.
  absl::StatusOr<BackupEntry> Next();

 private:
  BackupReader(fs::path path, Fd file) : path_(std::move(path)), file_(std::move(file)) {}

  absl::StatusOr<std::string> Take(size_t size);
  absl::StatusOr<uint32_t> TakeNumber();

  fs::path path_;
  Fd file_;
  Hasher hasher_;
  std::string buffer_;
  size_t taken_ = 0;  // Of the buffer.
  int64_t offset_ = 0;
};

absl::Status DamagedBackup();

}  // namespace muster
