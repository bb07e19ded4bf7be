#include "agent/buckets/cache_writer.h"

#include "common/os/impersonation.h"
#include "common/status/macros.h"

namespace muster::buckets {
namespace {

constexpr size_t kMostOpenBlobs = 64;

}  // namespace

CacheWriter::~CacheWriter() {
  const RevertToSelf agent;
  for (auto& [id, file] : open_) file.Discard();
  open_.clear();
}

absl::StatusOr<std::string> CacheWriter::Append(int id, int64_t size, std::string_view data) {
  if (size <= kLargestSmallBlob && std::ssize(data) == size) {
    if (small_.size() == kPackLimits.count || small_bytes_ + size > kPackLimits.bytes) {
      RETURN_IF_ERROR(Flush());
    }
    small_bytes_ += size;
    hold_.Add(small_.emplace_back(SmallBlob{DigestOf(data), std::string(data)}).digest);
    return small_.back().digest;
  }
  if (!open_.contains(id)) {
    ASSIGN_OR_RETURN(PartialFile begun, cache_.Begin(hold_));
    open_.emplace(id, std::move(begun));
  }
  PartialFile& file = open_.at(id);
  if (open_.size() > kMostOpenBlobs || std::ssize(data) > size - file.size()) {
    return absl::InternalError("muster-s3 sent more than it was asked for");
  }
  RETURN_IF_ERROR(file.Append(data));
  if (file.size() < size) return "";
  return cache_.Adopt(std::move(open_.extract(id).mapped()), hold_);
}

absl::Status CacheWriter::Flush() {
  small_bytes_ = 0;
  std::vector<SmallBlob> blobs = std::exchange(small_, {});
  std::ranges::sort(blobs, {}, &SmallBlob::digest);
  blobs.erase(std::ranges::unique(blobs, {}, &SmallBlob::digest).begin(), blobs.end());
  std::erase_if(blobs, [&](const SmallBlob& blob) {
    return cache_.HasAfterCheck(blob.digest, std::ssize(blob.content));
  });
  return blobs.empty() ? absl::OkStatus() : cache_.AddSmall(blobs);
}

}  // namespace muster::buckets
