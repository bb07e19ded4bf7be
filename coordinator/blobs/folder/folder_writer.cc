#include "coordinator/blobs/folder/folder_writer.h"

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"

namespace muster {
namespace {

class FolderWriter final : public BlobPlace::Writer {
 public:
  FolderWriter(const BlobFolder& folder, PackFolder& packs)
      : folder_(folder), writer_(folder), packs_(packs) {}
  ~FolderWriter() override {
    if (!start_.empty()) OpenArriving(0).IgnoreError();
    WriteSmall().IgnoreError();
  }

  absl::StatusOr<bool> Begin(const std::string& digest, int64_t offset) override {
    digest_ = digest;
    if (offset == 0) return true;
    RETURN_IF_ERROR(OpenArriving(offset));
    if (arriving_->size() != offset) arriving_.reset();
    return arriving_.has_value();
  }

  absl::Status Append(std::string_view data) override {
    if (!arriving_ && std::ssize(start_) + std::ssize(data) <= kLargestSmallBlob) {
      start_ += data;
      return absl::OkStatus();
    }
    if (!arriving_) RETURN_IF_ERROR(OpenArriving(0));
    RETURN_IF_ERROR(arriving_->Append(data));
    arriving_->WriteBack();
    return absl::OkStatus();
  }

  absl::Status Rename(const std::string& digest) override {
    digest_ = digest;
    if (arriving_) arriving_->Rename(folder_.PartialOf(digest));
    return absl::OkStatus();
  }

  // Not a copy of the descriptor, which would share its lock.
  Fd OpenToRead() const override {
    if (!arriving_) return {};
    return OpenFile(absl::StrCat("/proc/self/fd/", arriving_->file().get()), O_RDONLY)
        .value_or(Fd());
  }

  absl::Status End() override {
    if (arriving_) {
      absl::Status added = writer_.Add(digest_, *std::move(arriving_));
      arriving_.reset();
      return added;
    }
    SmallBlob blob = {digest_, std::exchange(start_, {})};
    if (DigestOf(blob.content) != digest_) return DigestMismatch(digest_);
    if (small_.size() == kPackLimits.count ||
        small_bytes_ + std::ssize(blob.content) > kPackLimits.bytes) {
      RETURN_IF_ERROR(WriteSmall());
    }
    small_bytes_ += std::ssize(blob.content);
    small_.push_back(std::move(blob));
    return absl::OkStatus();
  }

  void Discard() override {
    if (arriving_) arriving_->Discard();
    arriving_.reset();
    start_.clear();
  }

  absl::Status Flush() override {
    RETURN_IF_ERROR(WriteSmall());
    return writer_.Flush();
  }

 private:
  absl::Status OpenArriving(int64_t keep) {
    ASSIGN_OR_RETURN(PartialFile content, writer_.Start(digest_, keep));
    return arriving_.emplace(std::move(content)).Append(std::exchange(start_, {}));
  }

  absl::Status WriteSmall() {
    const std::vector<SmallBlob> blobs = std::exchange(small_, {});
    small_bytes_ = 0;
    if (blobs.size() >= kFewestBlobsWorthPacking) return packs_.Add(blobs);
    for (const SmallBlob& blob : blobs) {
      ASSIGN_OR_RETURN(PartialFile content, writer_.Start(blob.digest, 0));
      if (absl::Status written = content.Append(blob.content); !written.ok()) {
        content.Discard();
        return written;
      }
      RETURN_IF_ERROR(writer_.Add(blob.digest, std::move(content)));
    }
    return absl::OkStatus();
  }

  const BlobFolder folder_;
  BlobWriter writer_;
  PackFolder& packs_;
  std::string digest_;
  std::string start_;  // Of the arriving blob, for as long as that may be small.
  std::optional<PartialFile> arriving_;
  std::vector<SmallBlob> small_;
  int64_t small_bytes_ = 0;
};

}  // namespace

std::unique_ptr<BlobPlace::Writer> MakeFolderWriter(const BlobFolder& folder, PackFolder& packs) {
  return std::make_unique<FolderWriter>(folder, packs);
}

}  // namespace muster
