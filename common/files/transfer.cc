#include "common/files/transfer.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files/blob_folder.h"
#include "common/files/digest.h"
#include "common/files/unpack.h"
#include "common/os/impersonation.h"
#include "common/rpc/attempt_header.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr size_t kBlobsPerCall = 2000;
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

int64_t MissingBytes(const Unpacker& unpacker) {
  int64_t bytes = 0;
  for (const auto& [digest, size] : unpacker.Missing()) bytes += size;
  return bytes;
}

absl::Status ChangedMeanwhile(const LocalFile& file) {
  return absl::AbortedError(
      absl::StrCat(Quoted(file.entry.path()), " changed while it was being uploaded"));
}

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
  ASSIGN_OR_RETURN(const std::vector<std::string> digests, UploadAll({&files}));
  return digests.front();
}

absl::StatusOr<std::vector<std::string>> Transfer::UploadAll(
    const std::vector<LocalFiles*>& trees) const {
  std::list<Source> sources;
  Sources distinct;
  absl::flat_hash_set<std::string_view> seen;
  const auto add = [&](Source source) {
    if (seen.contains(source.digest)) return;
    distinct.push_back(&sources.emplace_back(std::move(source)));
    seen.insert(sources.back().digest);
  };
  std::vector<std::string> tree_digests;
  for (LocalFiles* files : trees) {
    const ByteCounter count = Meter("hashing", BytesToHash(*files));
    for (auto& [path, file] : *files) {
      if (NeedsHashing(file)) RETURN_IF_ERROR(HashFile(file, count));
      if (file.entry.has_digest() && !file.location.empty()) {
        add({.digest = file.entry.digest(), .file = &file});
      }
    }
    std::string listing = SerializeTree(TreeOf(*files));
    tree_digests.push_back(DigestOf(listing));
    add({.digest = tree_digests.back(), .bytes = std::move(listing)});
  }
  const absl::Time start = absl::Now();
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
  RETURN_IF_ERROR(Retrying([&] {
    listing.clear();
    return Receive(request, [&](const v1::BlobChunk& chunk) {
      listing += chunk.data();
      if (std::ssize(listing) > kMaxTreeBytes)
        return absl::OutOfRangeError("a file list is too long");
      return options_.count ? options_.count(std::ssize(chunk.data())) : absl::OkStatus();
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
  const std::map<std::string, int64_t> missing = unpacker.Missing();
  if (missing.empty()) return absl::OkStatus();
  const int64_t total_bytes = MissingBytes(unpacker);
  ASSIGN_OR_RETURN(const fs::path shared, SharedBlobFolder(R_OK));
  if (!shared.empty()) {
    const ByteCounter count = Meter("fetching", total_bytes);
    for (const auto& [digest, size] : missing) {
      // What fails here is streamed, and fails there if the fault lasts.
      const fs::path blob = BlobFolder{shared}.PathOf(digest);
      if (!unpacker.AcceptFile(digest, blob, count).ok()) RETURN_IF_ERROR(CheckIsWanted());
    }
  }
  RETURN_IF_ERROR(Retrying([&] { return ReceiveMissing(unpacker, total_bytes); }));
  return unpacker.Losses();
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
  if (::access(storage.marker_file().c_str(), F_OK) != 0) storage.Clear();
  const absl::MutexLock lock(mutex_);
  return storage_.emplace(std::move(storage));
}

ByteCounter Transfer::Meter(std::string_view activity, int64_t total_bytes,
                            int64_t done_bytes) const {
  const auto progress = std::make_shared<TransferProgress>(activity, done_bytes, total_bytes);
  return [this, progress](int64_t bytes) {
    progress->done_bytes = std::min(progress->done_bytes + bytes, progress->total_bytes);
    if (options_.on_progress) options_.on_progress(*progress);
    return options_.count ? options_.count(bytes) : absl::OkStatus();
  };
}

absl::Status Transfer::CheckIsWanted() const {
  return options_.count ? options_.count(0) : absl::OkStatus();
}

absl::Status Transfer::Retrying(const std::function<absl::Status()>& attempt) const {
  for (;;) {
    absl::Status status = attempt();
    if (!IsTransient(status) || !options_.should_retry || !options_.should_retry(status)) {
      return status;
    }
  }
}

absl::StatusOr<fs::path> Transfer::SharedBlobFolder(int use) const {
  ASSIGN_OR_RETURN(const v1::DescribeStorageResponse storage, SharedStorage());
  return MayAccess(storage.blob_folder(), use | X_OK) ? storage.blob_folder() : "";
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
  return Retrying([&] {
    if (std::exchange(must_ask, true)) RETURN_IF_ERROR(KeepMissing(sources));
    const ByteCounter count =
        Meter("uploading", total_bytes, total_bytes - bytes_left(/*from_offsets=*/true));
    return InBatches(sources, [&](std::span<Source* const> batch) { return Send(batch, count); });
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
    const absl::flat_hash_set<std::string_view> lacked(response.digests().begin(),
                                                       response.digests().end());
    for (Source* source : batch) {
      if (!lacked.contains(source->digest)) continue;
      const int64_t partial = (*response.mutable_partial_bytes())[source->digest];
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
    RETURN_IF_ERROR(source.file != nullptr
                        ? content.AppendFrom(source.file->location, source.size(), count)
                        : content.Append(std::string_view(source.bytes).substr(content.size())));
    return writer.Add(source.digest, std::move(content));
  };
  for (const Source* source : sources) {
    if (!write(*source).ok()) return;
  }
}

absl::Status Transfer::Send(std::span<Source* const> sources, const ByteCounter& count) const {
  grpc::ClientContext context;
  if (!options_.attempt_id.empty()) context.AddMetadata(kAttemptHeader, options_.attempt_id);
  v1::UploadBlobsResponse response;
  const auto writer = stub_->UploadBlobs(&context, &response);
  absl::Status sent;
  for (const Source* source : sources) {
    if (sent.ok()) sent = SendBlob(*source, count, *writer);
  }
  // When a write fails, only Finish tells why.
  const bool failed_here = !sent.ok() && !absl::IsUnavailable(sent);
  if (failed_here) context.TryCancel();
  writer->WritesDone();
  const absl::Status finished = FromGrpc(writer->Finish());
  return failed_here || finished.ok() ? sent : finished;
}

absl::Status Transfer::SendBlob(const Source& source, const ByteCounter& count,
                                grpc::ClientWriter<v1::UploadBlobsRequest>& writer) {
  Fd input;
  if (source.file != nullptr) {
    ASSIGN_OR_RETURN(input, OpenFile(source.file->location, O_RDONLY));
  }
  v1::UploadBlobsRequest request;
  v1::BlobChunk& chunk = *request.mutable_chunk();
  chunk.set_digest(source.digest);
  chunk.set_offset(source.offset);
  Hasher hasher;
  for (int64_t offset = source.offset; !chunk.last(); offset += kBlobChunkBytes) {
    const int64_t length = std::min(kBlobChunkBytes, source.size() - offset);
    chunk.set_last(offset + length == source.size());
    if (input.valid()) {
      ASSIGN_OR_RETURN(*chunk.mutable_data(), ReadAt(input, offset, length, source.file->location));
      // A resumed blob that does not match is sent again from its start, and is caught then.
      if (source.offset == 0) hasher.Update(chunk.data());
      if (source.offset == 0 && chunk.last() && hasher.Finish() != source.digest) {
        return ChangedMeanwhile(*source.file);
      }
    } else {
      chunk.set_data(source.bytes.substr(offset, length));
    }
    if (!writer.Write(request)) return absl::UnavailableError("the upload was cut off");
    chunk.clear_offset();
    RETURN_IF_ERROR(count(length));
  }
  return absl::OkStatus();
}

absl::Status Transfer::ReceiveMissing(Unpacker& unpacker, int64_t total_bytes) const {
  const ByteCounter count = Meter("fetching", total_bytes, total_bytes - MissingBytes(unpacker));
  std::vector<std::string> digests;
  for (const auto& [digest, size] : unpacker.Missing()) digests.push_back(digest);
  return InBatches(digests, [&](std::span<const std::string> batch) {
    return ReceiveBatch(batch, unpacker, count);
  });
}

absl::Status Transfer::ReceiveBatch(std::span<const std::string> digests, Unpacker& unpacker,
                                    const ByteCounter& count) const {
  v1::DownloadBlobsRequest request;
  for (const std::string& digest : digests) {
    if (!unpacker.IsMissing(digest)) continue;
    request.add_digests(digest);
    const int64_t offset = unpacker.ResumeOffset(digest);
    if (offset > 0) (*request.mutable_offsets())[digest] = offset;
  }
  if (request.digests().empty()) return absl::OkStatus();
  absl::Status status = Receive(request, [&](const v1::BlobChunk& chunk) {
    absl::Status accepted = unpacker.Accept(chunk, count);
    if (!absl::IsDataLoss(accepted)) return accepted;
    unpacker.GiveUp(chunk.digest(), accepted);
    return absl::OkStatus();
  });
  if (!MayConcernOneBlob(status, request)) return status;
  if (request.digests_size() == 1) {
    unpacker.GiveUp(request.digests(0),
                    absl::IsInvalidArgument(status) ? absl::DataLossError("") : status);
    return absl::OkStatus();
  }
  // The refusal does not say which blob it is about, so each half is asked for on its own.
  RETURN_IF_ERROR(ReceiveBatch(digests.first(digests.size() / 2), unpacker, count));
  return ReceiveBatch(digests.subspan(digests.size() / 2), unpacker, count);
}

absl::Status Transfer::Receive(const v1::DownloadBlobsRequest& request,
                               const ChunkSink& sink) const {
  grpc::ClientContext context;
  const auto reader = stub_->DownloadBlobs(&context, request);
  absl::Status received;
  for (v1::DownloadBlobsResponse response; reader->Read(&response);) {
    if (!received.ok()) continue;
    received = sink(response.chunk());
    if (!received.ok()) context.TryCancel();
  }
  received.Update(FromGrpc(reader->Finish()));
  return received;
}

}  // namespace muster
