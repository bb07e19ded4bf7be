#include "coordinator/store/backup/backup_file.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr std::string_view kHeading = "muster backup 1\n";
constexpr size_t kPieceBytes = kMiB;
constexpr size_t kDigestBytes = 64;
constexpr size_t kMaxFields = 256;
constexpr size_t kMaxEntryBytes = 256 * kMiB;

void AppendNumber(size_t number, std::string& bytes) {
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
}

}  // namespace

absl::Status DamagedBackup() {
  return InvalidRequest(
      "the backup is cut short or damaged, so nothing was changed; use another copy");
}

std::string EncodeValue(const sql::Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return absl::StrCat("i", *number);
  if (const auto* bytes = std::get_if<std::string_view>(&value)) return absl::StrCat("b", *bytes);
  return "";
}

std::optional<sql::Value> DecodeValue(std::string_view field) {
  if (field.empty()) return sql::Value();
  if (field.front() == 'b') return field.substr(1);
  int64_t number = 0;
  if (field.front() == 'i' && absl::SimpleAtoi(field.substr(1), &number)) return number;
  return std::nullopt;
}

BackupWriter::BackupWriter(ByteSink sink) : sink_(std::move(sink)), buffer_(kHeading) {}

absl::Status BackupWriter::Add(EntryKind kind, const std::vector<std::string>& fields) {
  buffer_ += static_cast<char>(kind);
  AppendNumber(fields.size(), buffer_);
  for (const std::string& field : fields) {
    AppendNumber(field.size(), buffer_);
    buffer_ += field;
  }
  return buffer_.size() < kPieceBytes ? absl::OkStatus() : Flush();
}

absl::Status BackupWriter::Finish() {
  RETURN_IF_ERROR(Add(EntryKind::kEnd, {}));
  RETURN_IF_ERROR(Flush());
  return sink_(hasher_.Finish());
}

absl::Status BackupWriter::Flush() {
  hasher_.Update(buffer_);
  for (size_t start = 0; start < buffer_.size(); start += kPieceBytes) {
    RETURN_IF_ERROR(sink_(std::string_view(buffer_).substr(start, kPieceBytes)));
  }
  buffer_.clear();
  return absl::OkStatus();
}

absl::StatusOr<BackupReader> BackupReader::Open(const fs::path& path) {
  absl::StatusOr<Fd> file = OpenFile(path, O_RDONLY | O_NONBLOCK);
  if (!file.ok()) return InvalidRequest(file.status().message());
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    return InvalidRequest("the backup must be a plain file, since it is checked before it is used");
  }
  BackupReader reader(path, *std::move(file));
  const std::string heading = reader.Take(kHeading.size()).value_or("");
  if (heading == kHeading) return reader;
  return InvalidRequest(heading.starts_with("muster backup ")
                            ? "the backup is from a newer Muster; restore it with that"
                            : "the file is not one that `muster backup` wrote");
}

absl::StatusOr<BackupEntry> BackupReader::Next() {
  ASSIGN_OR_RETURN(const std::string kind, Take(1));
  ASSIGN_OR_RETURN(const uint32_t count, TakeNumber());
  if (count > kMaxFields) return DamagedBackup();
  BackupEntry entry = {static_cast<EntryKind>(kind.front())};
  for (size_t total = 0; entry.fields.size() < count;) {
    ASSIGN_OR_RETURN(const uint32_t size, TakeNumber());
    total += size;
    if (total > kMaxEntryBytes) return DamagedBackup();
    ASSIGN_OR_RETURN(entry.fields.emplace_back(), Take(size));
  }
  if (entry.kind != EntryKind::kEnd) return entry;
  const std::string expected = std::exchange(hasher_, Hasher()).Finish();
  ASSIGN_OR_RETURN(const std::string digest, Take(kDigestBytes));
  if (digest != expected || Take(1).ok()) return DamagedBackup();
  return entry;
}

absl::StatusOr<std::string> BackupReader::Take(size_t size) {
  std::string bytes;
  while (bytes.size() < size) {
    if (taken_ == buffer_.size()) {
      ASSIGN_OR_RETURN(buffer_, ReadAt(file_, offset_, kPieceBytes, path_));
      offset_ += std::ssize(buffer_);
      taken_ = 0;
      if (buffer_.empty()) return DamagedBackup();
    }
    const std::string_view piece = std::string_view(buffer_).substr(taken_, size - bytes.size());
    bytes += piece;
    taken_ += piece.size();
  }
  hasher_.Update(bytes);
  return bytes;
}

absl::StatusOr<uint32_t> BackupReader::TakeNumber() {
  ASSIGN_OR_RETURN(const std::string bytes, Take(4));
  uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

}  // namespace muster
