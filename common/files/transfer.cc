#include "common/files/transfer.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/files/unpack.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Small enough that a broken connection loses little.
constexpr size_t kBlobsPerCall = 500;

absl::Status InBatches(const std::vector<std::string>& digests,
                       const std::function<absl::Status(std::span<const std::string>)>& handle) {
  for (size_t start = 0; start < digests.size(); start += kBlobsPerCall) {
    RETURN_IF_ERROR(handle({&digests[start], std::min(kBlobsPerCall, digests.size() - start)}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> Transfer::Upload(LocalFiles& files) const {
  RETURN_IF_ERROR(HashFiles(files, options_.count));
  std::map<std::string, Source> sources;
  std::vector<std::string> digests;
  const auto add = [&](const std::string& digest, Source source) {
    if (sources.emplace(digest, source).second) digests.push_back(digest);
  };
  for (const auto& [path, file] : files) {
    if (file.entry.has_digest()) add(file.entry.digest(), {.file = &file});
  }
  const std::string listing = SerializeTree(TreeOf(files));
  std::string tree_digest = DigestOf(listing);
  add(tree_digest, {.bytes = listing});
  RETURN_IF_ERROR(InBatches(digests, [&](std::span<const std::string> batch) {
    return Retrying([&] { return SendMissing(sources, batch); });
  }));
  return tree_digest;
}

absl::StatusOr<Tree> Transfer::LoadTree(const std::string& digest) const {
  std::string listing;
  RETURN_IF_ERROR(Retrying([&] {
    listing.clear();
    return Receive({&digest, 1}, [&](const v1::BlobChunk& chunk) {
      listing += chunk.data();
      return std::ssize(listing) <= kMaxTreeBytes
                 ? absl::OkStatus()
                 : absl::OutOfRangeError("a file list is too long");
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
  return Retrying([&] {
    return InBatches(unpacker.Missing(), [&](std::span<const std::string> batch) {
      return Receive(batch, [&](const v1::BlobChunk& chunk) { return unpacker.Accept(chunk); });
    });
  });
}

absl::Status Transfer::Retrying(const std::function<absl::Status()>& attempt) const {
  for (;;) {
    absl::Status status = attempt();
    if (!IsTransient(status) || !options_.should_retry || !options_.should_retry(status)) {
      return status;
    }
  }
}

absl::Status Transfer::SendMissing(const std::map<std::string, Source>& sources,
                                   std::span<const std::string> digests) const {
  v1::FindMissingBlobsRequest query;
  query.mutable_digests()->Add(digests.begin(), digests.end());
  v1::FindMissingBlobsResponse missing;
  grpc::ClientContext query_context;
  SetTimeout(query_context, absl::Seconds(30));
  RETURN_IF_ERROR(FromGrpc(stub_->FindMissingBlobs(&query_context, query, &missing)));
  if (missing.digests().empty()) return absl::OkStatus();

  grpc::ClientContext context;
  v1::UploadBlobsResponse response;
  const auto writer = stub_->UploadBlobs(&context, &response);
  absl::Status sent;
  for (const std::string& digest : missing.digests()) {
    const auto source = sources.find(digest);
    if (source != sources.end() && sent.ok()) sent = SendBlob(digest, source->second, *writer);
  }
  // When a write fails, only Finish tells why.
  const bool failed_here = !sent.ok() && !absl::IsUnavailable(sent);
  if (failed_here) context.TryCancel();
  writer->WritesDone();
  const absl::Status finished = FromGrpc(writer->Finish());
  return failed_here || finished.ok() ? sent : finished;
}

absl::Status Transfer::SendBlob(const std::string& digest, const Source& source,
                                grpc::ClientWriter<v1::UploadBlobsRequest>& writer) const {
  Fd input;
  if (source.file != nullptr) {
    ASSIGN_OR_RETURN(input, OpenFile(source.file->location, O_RDONLY));
  }
  const int64_t size = input.valid() ? source.file->entry.size_bytes() : std::ssize(source.bytes);
  v1::UploadBlobsRequest request;
  v1::BlobChunk& chunk = *request.mutable_chunk();
  chunk.set_digest(digest);
  Hasher hasher;
  for (int64_t offset = 0; !chunk.last(); offset += kBlobChunkBytes) {
    const int64_t length = std::min(kBlobChunkBytes, size - offset);
    chunk.set_last(offset + length == size);
    if (input.valid()) {
      ASSIGN_OR_RETURN(*chunk.mutable_data(), ReadAt(input, offset, length, source.file->location));
      hasher.Update(chunk.data());
      if (chunk.last() && hasher.Finish() != digest) {
        return absl::AbortedError(absl::StrCat(Quoted(source.file->entry.path()),
                                               " changed while it was being uploaded"));
      }
    } else {
      chunk.set_data(source.bytes.substr(offset, length));
    }
    if (!writer.Write(request)) return absl::UnavailableError("the upload was cut off");
    if (options_.count) RETURN_IF_ERROR(options_.count(length));
  }
  return absl::OkStatus();
}

absl::Status Transfer::Receive(std::span<const std::string> digests, const ChunkSink& sink) const {
  v1::DownloadBlobsRequest request;
  request.mutable_digests()->Add(digests.begin(), digests.end());
  grpc::ClientContext context;
  const auto reader = stub_->DownloadBlobs(&context, request);
  absl::Status received;
  for (v1::DownloadBlobsResponse response; reader->Read(&response);) {
    if (!received.ok()) continue;
    received = sink(response.chunk());
    if (options_.count) received.Update(options_.count(std::ssize(response.chunk().data())));
    if (!received.ok()) context.TryCancel();
  }
  received.Update(FromGrpc(reader->Finish()));
  return received;
}

}  // namespace muster
