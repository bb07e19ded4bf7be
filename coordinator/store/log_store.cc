#include "coordinator/store/log_store.h"

#include <cstring>
#include <queue>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr int64_t kHeaderBytes = sizeof(LogFrameHeader);
constexpr int64_t kBufferBytes = 2 * (kHeaderBytes + kMaxLogFrameBytes);
constexpr int64_t kChunkOverheadBytes = 32;

}  // namespace

fs::path LogStore::PathOf(std::string_view job_id, int attempt, int node_index) const {
  return folder_ / job_id / absl::StrCat(attempt, ".", node_index, ".log");
}

absl::StatusOr<int64_t> LogStore::Append(const fs::path& log, int64_t offset,
                                         std::string_view data) const {
  RETURN_IF_ERROR(MakeFolders(log.parent_path()));
  ASSIGN_OR_RETURN(const Fd file, OpenFile(log, O_WRONLY | O_CREAT));
  // A byte's place fixes its value, so a retry that overtakes its first try, here or on another
  // coordinator, does no harm. A lock would: its holder may be paused.
  int64_t size = ::lseek(file.get(), 0, SEEK_END);
  if (offset >= 0 && size >= offset && size < offset + std::ssize(data)) {
    RETURN_IF_ERROR(mirror_.Append(log, size, data.substr(size - offset)));
    RETURN_IF_ERROR(WriteAll(file, data.substr(size - offset), log));
    size = offset + std::ssize(data);
  }
  if (::fdatasync(file.get()) != 0) return FileError("write", log);
  if (offset == 0) {
    RETURN_IF_ERROR(SyncPath(log.parent_path()));
    RETURN_IF_ERROR(SyncPath(log.parent_path().parent_path()));
  }
  return size;
}

LogStore::Stripe& LogStore::StripeOf(const std::string& job_id) const {
  return stripes_[absl::HashOf(job_id) % stripes_.size()];
}

absl::Status LogStore::Fetch(const std::string& job_id) const {
  if (&mirror_ == &StateMirror::None()) return absl::OkStatus();
  const absl::ReaderMutexLock not_replacing(replacing_);
  Stripe& stripe = StripeOf(job_id);
  const absl::MutexLock lock(stripe.mutex);
  if (stripe.fetched.contains(job_id)) return absl::OkStatus();
  RETURN_IF_ERROR(mirror_.Fetch(folder_ / job_id));
  stripe.fetched.insert(job_id);
  return absl::OkStatus();
}

absl::StatusOr<std::set<std::string>> LogStore::Jobs() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> mirrored, mirror_.NamesIn(folder_));
  std::set<std::string> job_ids(mirrored.begin(), mirrored.end());
  for (const fs::path& logs : ListFolder(folder_)) job_ids.insert(logs.filename());
  return job_ids;
}

void LogStore::Remove(const std::string& job_id) const {
  Stripe& stripe = StripeOf(job_id);
  const absl::MutexLock lock(stripe.mutex);
  if (mirror_.Remove(folder_ / job_id).ok()) stripe.fetched.erase(job_id);
  RemoveAll(folder_ / job_id);
}

absl::Status LogStore::ReplaceAll(absl::FunctionRef<absl::Status()> replace) const {
  const absl::MutexLock only_replacing(replacing_);
  RETURN_IF_ERROR(replace());
  for (Stripe& stripe : stripes_) {
    const absl::MutexLock lock(stripe.mutex);
    stripe.fetched.clear();
  }
  RETURN_IF_ERROR(mirror_.Remove(folder_));
  return mirror_.Save(folder_);
}

std::string_view LogReader::Cursor::Unread() const {
  return std::string_view(buffer).substr(offset - buffer_offset);
}

absl::StatusOr<std::optional<LogFrameHeader>> LogReader::Cursor::Peek() {
  for (bool is_fresh = false;; is_fresh = true) {
    const std::string_view unread = Unread();
    if (std::ssize(unread) >= kHeaderBytes) {
      LogFrameHeader header;
      std::memcpy(&header, unread.data(), kHeaderBytes);
      if (!header.IsValid()) {
        return absl::DataLossError(
            absl::StrCat("the log ", Printable(path.native()), " is damaged at byte ", offset));
      }
      if (std::ssize(unread) >= kHeaderBytes + header.size) return header;
    }
    const int64_t available = FileSize(path) - offset;
    if (is_fresh || available <= std::ssize(unread)) return std::nullopt;
    ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
    ASSIGN_OR_RETURN(buffer, ReadAt(file, offset, std::min(available, kBufferBytes), path));
    buffer_offset = offset;
  }
}

LogReader::LogReader(const LogStore& store, std::string_view job_id, int attempt,
                     const v1::Placement& placement)
    : attempt_(attempt), world_size_(placement.world_size()) {
  for (int i = 0; i < placement.nodes_size(); ++i) {
    cursors_.push_back({.path = store.PathOf(job_id, attempt, i)});
  }
}

absl::Status LogReader::Seek(const v1::LogPosition& position) {
  if (position.node_index() >= 0 && position.node_index() < std::ssize(cursors_)) {
    Cursor& cursor = cursors_[position.node_index()];
    cursor = {.path = cursor.path, .offset = position.offset(), .buffer_offset = position.offset()};
    if (cursor.offset >= 0 && cursor.offset <= FileSize(cursor.path) && cursor.Peek().ok()) {
      return absl::OkStatus();
    }
  }
  return InvalidRequest("`after` takes only positions that came with this job's chunks");
}

absl::Status LogReader::Read(std::optional<int> rank, int64_t limit,
                             v1::ReadLogsResponse& response) {
  using Head = std::pair<int64_t, int>;  // A node's next frame: its time, and the node's index.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  std::vector<LogFrameHeader> headers(cursors_.size());
  const auto queue_next = [&](int node) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<LogFrameHeader> header, cursors_[node].Peek());
    if (!header) return absl::OkStatus();
    headers[node] = *header;
    heads.emplace(header->unix_micros, node);
    return absl::OkStatus();
  };
  for (int node = 0; node < std::ssize(cursors_); ++node) RETURN_IF_ERROR(queue_next(node));

  while (!heads.empty() && limit > 0) {
    const int node = heads.top().second;
    heads.pop();
    Cursor& cursor = cursors_[node];
    const LogFrameHeader& header = headers[node];
    const std::string_view data = cursor.Unread().substr(kHeaderBytes, header.size);
    cursor.offset += kHeaderBytes + header.size;
    if (!rank || std::cmp_equal(*rank, header.rank)) {
      v1::LogChunk& chunk = *response.add_chunks();
      chunk.set_rank(static_cast<int>(header.rank));
      chunk.set_world_size(world_size_);
      chunk.set_data(data);
      chunk.mutable_position()->set_attempt(attempt_);
      chunk.mutable_position()->set_node_index(node);
      chunk.mutable_position()->set_offset(cursor.offset);
      limit -= kChunkOverheadBytes + header.size;
    }
    RETURN_IF_ERROR(queue_next(node));
  }
  return absl::OkStatus();
}

}  // namespace muster
