#include "common/files/transfer.h"

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files/blob_folder.h"
#include "common/files/digest.h"
#include "common/files/pack.h"
#include "common/os/impersonation.h"
#include "common/os/parallel.h"
#include "common/rpc/attempt_header.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr size_t kBlobsPerCall = 2000;
constexpr BatchLimits kUploadedPerCall = {.count = kBlobsPerCall, .bytes = 64 * kMiB};
constexpr absl::Duration kQueryTimeout = absl::Minutes(1);
// The coordinator keeps what no job holds for a day, so a longer upload ends with another look.
constexpr absl::Duration kLongUpload = absl::Hours(1);

template <typename Item, typename Handler>
absl::Status InBatches(const std::vector<Item>& items, const Handler& handle) {
  for (size_t start = 0; start < items.size(); start += kBlobsPerCall) {
    RETURN_IF_ERROR(
        handle(std::span(&items[start], std::min(kBlobsPerCall, items.size() - start))));
  }
  return absl::OkStatus();
}

// For work that may be tried again: each try counts from its start, and only what is new is passed
// on.
class RetriedCount {
 public:
  explicit RetriedCount(const ByteCounter& count) : count_(count) {}

  ByteCounter StartTry(int64_t done_bytes) {
    done_bytes_ = done_bytes;
    return [this](int64_t bytes) {
      done_bytes_ += bytes;
      const int64_t added = std::max<int64_t>(done_bytes_ - counted_bytes_, 0);
      counted_bytes_ += added;
      return count_(added);
    };
  }

 private:
  const ByteCounter& count_;
  int64_t done_bytes_ = 0;
  int64_t counted_bytes_ = 0;
};

int64_t MissingBytes(const Unpacker& unpacker) {
  int64_t bytes = 0;
  for (const auto& [digest, size] : unpacker.Missing()) bytes += size;
  return bytes;
}

// Many small blobs go through the coordinator, which packs them.
bool HasManySmall(const auto& blobs, const auto& size_of) {
  const auto is_small = [&](const auto& blob) { return size_of(blob) <= kLargestSmallBlob; };
  return std::cmp_greater_equal(std::ranges::count_if(blobs, is_small), kFewestBlobsWorthPacking);
}

// A failure of `take` cancels the call, and is what is returned.
template <typename Message>
absl::Status ReadStream(grpc::ClientContext& context, grpc::ClientReader<Message>& reader,
                        const auto& take) {
  absl::Status taken;
  for (Message message; reader.Read(&message);) {
    if (!taken.ok()) continue;
    taken = take(message);
    if (!taken.ok()) context.TryCancel();
  }
  taken.Update(FromGrpc(reader.Finish()));
  return taken;
}

absl::Status UploadCutOff() { return absl::UnavailableError("the upload was cut off"); }

// Whether the coordinator's refusal of a download may be due to just one of its blobs.
bool MayConcernOneBlob(const absl::Status& status, const v1::DownloadBlobsRequest& request) {
  const v1::ErrorReason reason = ErrorInfoOf(status).reason();
  return absl::IsDataLoss(status) || reason == v1::ERROR_REASON_BLOB_NOT_FOUND ||
         reason == v1::ERROR_REASON_STORAGE_FAILED ||
         // A blob that has been cut short ends before the offset.
         (absl::IsInvalidArgument(status) && !request.offsets().empty());
}

}  // namespace

absl::StatusOr<std::string> Transfer::Upload(LocalFiles& files) const {
  const auto hash = std::bind_front(HashFiles, std::ref(files));
  ASSIGN_OR_RETURN(const std::vector<std::string> digests, UploadAll({&files}, hash));
  return digests.front();
}

absl::StatusOr<std::vector<std::string>> Transfer::UploadAll(const std::vector<LocalFiles*>& trees,
                                                             Hashing hash) const {
  const absl::Time start = absl::Now();
  RETURN_IF_ERROR(HashWhileSending(trees, hash));
  std::list<Source> sources;
  Sources distinct;
  absl::flat_hash_set<std::string_view> seen;
  const auto add = [&](Source source) {
    if (seen.contains(source.digest)) return;
    distinct.push_back(&sources.emplace_back(std::move(source)));
    seen.insert(sources.back().digest);
  };
  std::vector<std::string> tree_digests;
  std::list<std::string> listings;
  for (LocalFiles* files : trees) {
    for (const auto& [path, file] : *files) {
      if (file.entry.has_digest() && !file.location.empty()) {
        add({.digest = file.entry.digest(), .file = &file});
      }
    }
    tree_digests.push_back(DigestOf(listings.emplace_back(SerializeFiles(*files))));
    add({.digest = tree_digests.back(), .bytes = listings.back()});
  }
  RETURN_IF_ERROR(SendMissing(distinct));
  if (absl::Now() - start > kLongUpload) RETURN_IF_ERROR(SendMissing(distinct));
  return tree_digests;
}

absl::StatusOr<Tree> Transfer::LoadTree(const std::string& digest) const {
  ASSIGN_OR_RETURN(const fs::path shared, SharedBlobFolder(R_OK));
  std::string listing;
  if (!shared.empty() && IsDigest(digest)) {
    listing = ReadFile(BlobFolder{shared}.PathOf(digest), kMaxTreeBytes).value_or("");
    if (DigestOf(listing) == digest) return ParseTree(listing);
  }
  v1::DownloadBlobsRequest request;
  request.add_digests(digest);
  const ByteCounter count = Meter("", 0);
  RETURN_IF_ERROR(Retrying([&] {
    listing.clear();
    return Receive(request, [&](const v1::BlobChunk& chunk) {
      listing += chunk.data();
      if (std::ssize(listing) > kMaxTreeBytes)
        return absl::OutOfRangeError("a file list is too long");
      return count(std::ssize(chunk.data()));
    });
  }));
  if (DigestOf(listing) != digest) {
    return absl::DataLossError("the coordinator's copy of a file list is damaged");
  }
  return ParseTree(listing);
}

absl::Status Transfer::Download(const Tree& tree, const fs::path& folder) const {
  Unpacker unpacker(tree, folder);
  RETURN_IF_ERROR(unpacker.Start());
  RETURN_IF_ERROR(unpacker.KeepWhatIsRight(Meter("checking", unpacker.BytesToCheck())));
  return Download(unpacker);
}

absl::Status Transfer::Download(Unpacker& unpacker) const {
  const ByteCounter count = Meter("fetching", MissingBytes(unpacker));
  std::vector<Unpacker> parts = unpacker.Split(kMostStreams);
  RETURN_IF_ERROR(
      ParallelFor(parts.size(), [&](size_t i) { return ReceiveMissing(parts[i], count); }));
  for (Unpacker& part : parts) unpacker.AddLosses(part);
  return unpacker.Losses();
}

absl::Status Transfer::FollowUpload(const std::string& id, int64_t size,
                                    PartialFile& content) const {
  v1::FollowUploadRequest request;
  request.set_id(id);
  grpc::ClientContext context;
  const auto reader = stub_->FollowUpload(&context, request);
  return ReadStream(context, *reader, [&](const v1::FollowUploadResponse& piece) -> absl::Status {
    if (std::ssize(piece.data()) > size - content.size()) {
      return absl::OutOfRangeError("it is larger than its sender said");
    }
    RETURN_IF_ERROR(CheckIsWanted());
    return content.Append(piece.data());
  });
}

absl::StatusOr<v1::DescribeStorageResponse> Transfer::SharedStorage() const {
  {
    const absl::MutexLock lock(mutex_);
    if (storage_) return *storage_;
  }
  v1::DescribeStorageResponse storage;
  RETURN_IF_ERROR(Retrying([&] {
    grpc::ClientContext context;
    SetTimeout(context, kQueryTimeout);
    return FromGrpc(stub_->DescribeStorage(&context, {}, &storage));
  }));
  if (::access(storage.marker_file().c_str(), F_OK) != 0) {
    storage.clear_shared_folders();
    storage.clear_blob_folder();
    storage.clear_marker_file();
  }
  const absl::MutexLock lock(mutex_);
  return storage_.emplace(std::move(storage));
}

ByteCounter Transfer::Meter(std::string_view activity, int64_t total_bytes,
                            int64_t done_bytes) const {
  const auto progress = std::make_shared<TransferProgress>(activity, done_bytes, total_bytes);
  return [this, progress](int64_t bytes) {
    const absl::MutexLock lock(options_mutex_);
    progress->done_bytes = std::min(progress->done_bytes + bytes, progress->total_bytes);
    if (options_.on_progress && !progress->activity.empty()) options_.on_progress(*progress);
    return options_.count ? options_.count(bytes) : absl::OkStatus();
  };
}

absl::Status Transfer::CheckIsWanted() const {
  const absl::MutexLock lock(options_mutex_);
  return options_.count ? options_.count(0) : absl::OkStatus();
}

absl::Status Transfer::Retrying(const std::function<absl::Status()>& attempt) const {
  for (;;) {
    absl::Status status = attempt();
    if (!IsTransient(status) || !options_.should_retry) return status;
    const absl::MutexLock lock(options_mutex_);
    if (!options_.should_retry(status)) return status;
  }
}

absl::StatusOr<fs::path> Transfer::SharedBlobFolder(int use) const {
  ASSIGN_OR_RETURN(const v1::DescribeStorageResponse storage, SharedStorage());
  return MayAccess(storage.blob_folder(), use | X_OK) ? storage.blob_folder() : "";
}

absl::StatusOr<std::optional<DirectOptions>> Transfer::ObjectStore() const {
  ASSIGN_OR_RETURN(const v1::DescribeStorageResponse storage, SharedStorage());
  if (!storage.has_direct_access()) return std::nullopt;
  const auto warn = [this](const std::string& text) {
    const absl::MutexLock lock(options_mutex_);
    LOG_IF(WARNING, !options_.warn) << text;
    if (options_.warn) options_.warn(text);
  };
  return DirectOptions{*stub_, storage.direct_access(), options_.attempt_id, warn};
}

absl::StatusOr<bool> Transfer::SendToObjectStore(const Sources& sources,
                                                 const ByteCounter& count) const {
  ASSIGN_OR_RETURN(const std::optional<DirectOptions> store, ObjectStore());
  if (!store) return false;
  std::vector<OutgoingBlob> blobs;
  for (const Source* source : sources) {
    if (source->offset > 0) continue;  // It goes on the way that it began.
    blobs.push_back(source->is_in_memory()
                        ? OutgoingBlob{source->digest, source->size(), nullptr, source->memory()}
                        : OutgoingBlob{source->digest, source->size(), source->file});
  }
  return UploadDirectly(*store, blobs, count);
}

absl::Status Transfer::SendMissing(Sources sources) const {
  RETURN_IF_ERROR(Retrying([&] { return KeepMissing(sources); }));
  if (sources.empty()) return absl::OkStatus();
  const auto bytes_left = [&](bool from_offsets) {
    int64_t bytes = 0;
    for (const Source* source : sources)
      bytes += source->size() - (from_offsets ? source->offset : 0);
    return bytes;
  };
  const int64_t total_bytes = bytes_left(/*from_offsets=*/false);
  ASSIGN_OR_RETURN(const fs::path shared, SharedBlobFolder(W_OK));
  if (!shared.empty()) WriteDirectly(sources, shared, Meter("uploading", total_bytes));
  // The coordinator says what has reached it, and the rest is streamed.
  bool must_ask = !shared.empty();
  const auto meter = [&] {
    return Meter("uploading", total_bytes, total_bytes - bytes_left(/*from_offsets=*/true));
  };
  return Retrying([&]() -> absl::Status {
    if (std::exchange(must_ask, true)) RETURN_IF_ERROR(KeepMissing(sources));
    ASSIGN_OR_RETURN(const bool may_have_arrived, SendToObjectStore(sources, meter()));
    if (may_have_arrived) RETURN_IF_ERROR(KeepMissing(sources));
    const ByteCounter count = meter();
    const auto batches = SplitIntoBatches(sources, kUploadedPerCall, std::mem_fn(&Source::size));
    return ParallelFor(
        batches.size(), [&](size_t i) { return Send(batches[i], count); }, kMostStreams);
  });
}

absl::Status Transfer::KeepMissing(Sources& sources) const {
  Sources missing;
  RETURN_IF_ERROR(InBatches(sources, [&](std::span<Source* const> batch) {
    v1::FindMissingBlobsRequest request;
    for (const Source* source : batch) request.add_digests(source->digest);
    v1::FindMissingBlobsResponse response;
    grpc::ClientContext context;
    SetTimeout(context, kQueryTimeout);
    if (!options_.attempt_id.empty()) context.AddMetadata(kAttemptHeader, options_.attempt_id);
    RETURN_IF_ERROR(FromGrpc(stub_->FindMissingBlobs(&context, request, &response)));
    may_share_messages_ = response.takes_more_chunks();
    const absl::flat_hash_set<std::string_view> lacked(response.digests().begin(),
                                                       response.digests().end());
    for (Source* source : batch) {
      if (!lacked.contains(source->digest)) continue;
      const auto found = response.partial_bytes().find(source->digest);
      const int64_t partial = found == response.partial_bytes().end() ? 0 : found->second;
      source->offset = partial >= 0 && partial <= source->size() ? partial : 0;
      missing.push_back(source);
    }
    return absl::OkStatus();
  }));
  sources = std::move(missing);
  return absl::OkStatus();
}

void Transfer::WriteDirectly(const Sources& sources, const fs::path& folder,
                             const ByteCounter& count) {
  BlobWriter writer({folder});
  const auto write = [&](const Source& source) -> absl::Status {
    ASSIGN_OR_RETURN(PartialFile content, writer.Start(source.digest, source.offset, count));
    RETURN_IF_ERROR(source.is_in_memory()
                        ? content.Append(source.memory().substr(content.size()))
                        : content.AppendFrom(source.file->location, source.size(), count));
    return writer.Add(source.digest, std::move(content));
  };
  const bool streams_small = HasManySmall(sources, std::mem_fn(&Source::size));
  for (const Source* source : sources) {
    if (streams_small && source->size() <= kLargestSmallBlob) continue;
    if (!write(*source).ok()) return;
  }
}

absl::Status Transfer::Send(std::span<Source* const> sources, const ByteCounter& count) const {
  grpc::ClientContext context;
  if (!options_.attempt_id.empty()) context.AddMetadata(kAttemptHeader, options_.attempt_id);
  v1::UploadBlobsResponse response;
  const auto writer = stub_->UploadBlobs(&context, &response);
  ChunkWriter<v1::UploadBlobsRequest> chunks(*writer, may_share_messages_);
  absl::Status sent;
  const auto is_large = [](const Source* source) {
    return source->size() >= kLeastOverlappedBytes;
  };
  if (options_.job && std::ranges::any_of(sources, is_large)) {
    v1::UploadBlobsRequest purpose;
    *purpose.mutable_job() = *options_.job;
    if (!writer->Write(purpose)) sent = UploadCutOff();
  }
  for (const Source* source : sources) {
    if (sent.ok()) sent = SendBlob(*source, count, chunks);
  }
  if (sent.ok() && !chunks.Flush()) sent = UploadCutOff();
  // When a write fails, only Finish tells why.
  const bool failed_here = !sent.ok() && !absl::IsUnavailable(sent);
  if (failed_here) context.TryCancel();
  writer->WritesDone();
  const absl::Status finished = FromGrpc(writer->Finish());
  if (!failed_here && absl::IsDataLoss(finished)) RETURN_IF_ERROR(CheckAreUnchanged(sources));
  return failed_here || finished.ok() ? sent : finished;
}

// The coordinator checks what it gets, so files are hashed again only once it has refused one.
absl::Status Transfer::CheckAreUnchanged(std::span<Source* const> sources) {
  const Source* suspect = nullptr;
  for (const Source* source : sources) {
    if (source->is_in_memory()) continue;
    LocalFile now = *source->file;
    RETURN_IF_ERROR(HashFile(now));
    if (now.entry.digest() != source->digest) return ChangedMeanwhile(now);
    if (StampOf(now.location) != now.stamp) suspect = source;
  }
  return suspect != nullptr ? ChangedMeanwhile(*suspect->file) : absl::OkStatus();
}

absl::Status Transfer::SendBlob(const Source& source, const ByteCounter& count,
                                ChunkWriter<v1::UploadBlobsRequest>& writer) {
  Fd input;
  if (!source.is_in_memory()) {
    ASSIGN_OR_RETURN(input, OpenFile(source.file->location, O_RDONLY));
  }
  for (int64_t offset = source.offset;; offset += kBlobChunkBytes) {
    const int64_t length = std::min(kBlobChunkBytes, source.size() - offset);
    const bool is_last = offset + length == source.size();
    v1::BlobChunk& chunk = writer.Next();
    chunk.set_digest(source.digest);
    if (offset == source.offset) {
      chunk.set_offset(offset);
      if (!is_last) chunk.set_size_bytes(source.size());
    }
    chunk.set_last(is_last);
    if (input.valid()) {
      chunk.mutable_data()->resize(length);
      ASSIGN_OR_RETURN(const size_t filled,
                       ReadInto(input, offset, *chunk.mutable_data(), source.file->location));
      if (std::cmp_less(filled, length)) return ChangedMeanwhile(*source.file);
    } else {
      chunk.set_data(source.memory().substr(offset, length));
    }
    if (!writer.Add(chunk)) return UploadCutOff();
    RETURN_IF_ERROR(count(length));
    if (is_last) return absl::OkStatus();
  }
}

absl::Status Transfer::ReceiveMissing(Unpacker& unpacker, const ByteCounter& count) const {
  const int64_t total_bytes = MissingBytes(unpacker);
  RetriedCount retried(count);
  ASSIGN_OR_RETURN(const fs::path shared, SharedBlobFolder(R_OK));
  if (!shared.empty()) {
    const ByteCounter count_now = retried.StartTry(0);
    for (const auto& [digest, size] : unpacker.Missing()) {
      // What fails here is streamed, and fails there if the fault lasts.
      const fs::path blob = BlobFolder{shared}.PathOf(digest);
      if (!unpacker.AcceptFile(digest, blob, count_now).ok()) RETURN_IF_ERROR(CheckIsWanted());
    }
  }
  ASSIGN_OR_RETURN(const std::optional<DirectOptions> store, ObjectStore());
  const auto start_try = [&] { return retried.StartTry(total_bytes - MissingBytes(unpacker)); };
  return Retrying([&] {
    if (store) RETURN_IF_ERROR(DownloadDirectly(*store, unpacker, start_try()));
    const ByteCounter count_now = start_try();
    return InBatches(unpacker.Missing(), [&](std::span<const Unpacker::Wanted> batch) {
      return ReceiveBatch(batch, unpacker, count_now);
    });
  });
}

absl::Status Transfer::ReceiveBatch(std::span<const Unpacker::Wanted> blobs, Unpacker& unpacker,
                                    const ByteCounter& count) const {
  v1::DownloadBlobsRequest request;
  request.set_is_checked_by_caller(true);
  for (const auto& [digest, size] : blobs) {
    if (!unpacker.IsMissing(digest)) continue;
    request.add_digests(digest);
    const int64_t offset = unpacker.ResumeOffset(digest);
    if (offset > 0) (*request.mutable_offsets())[digest] = offset;
  }
  if (request.digests().empty()) return absl::OkStatus();
  absl::flat_hash_set<std::string> damaged;
  absl::Status status = Receive(request, [&](const v1::BlobChunk& chunk) {
    if (damaged.contains(chunk.digest())) return absl::OkStatus();
    absl::Status accepted = unpacker.Accept(chunk, count);
    if (!absl::IsDataLoss(accepted)) return accepted;
    unpacker.GiveUp(chunk.digest(), accepted);
    damaged.insert(chunk.digest());
    return absl::OkStatus();
  });
  for (const Unpacker::Wanted& blob : blobs) {
    if (damaged.contains(blob.digest)) ReportDamage(blob);
  }
  if (!MayConcernOneBlob(status, request)) return status;
  if (request.digests_size() == 1) {
    unpacker.GiveUp(request.digests(0),
                    absl::IsInvalidArgument(status) ? absl::DataLossError("") : status);
    return absl::OkStatus();
  }
  // The refusal does not say which blob it is about, so each half is asked for on its own.
  RETURN_IF_ERROR(ReceiveBatch(blobs.first(blobs.size() / 2), unpacker, count));
  return ReceiveBatch(blobs.subspan(blobs.size() / 2), unpacker, count);
}

// Has the coordinator read the blob, with nothing left to send, and so set it aside.
void Transfer::ReportDamage(const Unpacker::Wanted& blob) const {
  v1::DownloadBlobsRequest request;
  request.add_digests(blob.digest);
  (*request.mutable_offsets())[blob.digest] = blob.size;
  Receive(request, [](const v1::BlobChunk& /*chunk*/) { return absl::OkStatus(); }).IgnoreError();
}

absl::Status Transfer::Receive(v1::DownloadBlobsRequest request, const ChunkSink& sink) const {
  request.set_takes_more_chunks(true);
  grpc::ClientContext context;
  const auto reader = stub_->DownloadBlobs(&context, request);
  return ReadStream(context, *reader, [&](const v1::DownloadBlobsResponse& pieces) -> absl::Status {
    RETURN_IF_ERROR(sink(pieces.chunk()));
    for (const v1::BlobChunk& chunk : pieces.more_chunks()) RETURN_IF_ERROR(sink(chunk));
    return absl::OkStatus();
  });
}

}  // namespace muster
