#include "agent/buckets/download.h"

#include "absl/strings/str_cat.h"
#include "agent/buckets/cache_writer.h"
#include "agent/buckets/index.h"
#include "agent/buckets/listing.h"
#include "agent/hardware/host.h"
#include "common/files/batches.h"
#include "common/files/digest.h"
#include "common/status/macros.h"

namespace muster::buckets {
namespace {

// The index gets a page after each, so that a restarted agent repeats no more than this.
constexpr BatchLimits kRequestLimits = {.count = 5000, .bytes = 16 * kGiB};
constexpr size_t kSampledObjects = 32;
constexpr int kListings = 3;  // For an input that changes while it is read.

std::string DigestOfSettings(const Session& session, std::initializer_list<const char*> names) {
  std::string text;
  for (const char* name : names) {
    const auto found = session.settings().find(name);
    absl::StrAppend(&text, DigestOf(found != session.settings().end() ? found->second : ""));
  }
  return DigestOf(text);
}

// Works from one listing.
class Downloader {
 public:
  Downloader(Session& session, const DownloadRequest& request, BucketUrl url, Index& index)
      : session_(session), request_(request), url_(std::move(url)), index_(index) {}

  absl::StatusOr<std::string> Run() {
    request_.announce("listing " + url_.ToString());
    ASSIGN_OR_RETURN(objects_, ListInput(session_, url_, request_.input.path()));
    RETURN_IF_ERROR(TakeCached());
    RETURN_IF_ERROR(GetMissing());
    if (is_index_stale_) RewriteIndex();
    return StoreTree();
  }

 private:
  using Objects = std::vector<Listed*>;

  static auto BatchesOf(const Objects& objects) {
    return SplitIntoBatches(objects, kRequestLimits, [](const Listed* each) { return each->size; });
  }

  BucketRequest Asking(store::v1::BucketAction action, std::span<Listed* const> objects) const {
    BucketRequest request = RequestFor(action, url_.bucket);
    for (const Listed* object : objects) *request.add_objects() = object->ToObject();
    return request;
  }

  void Remember(std::span<Listed* const> objects) {
    Index::Page page;
    page.set_credentials(credentials_);
    page.set_boot_id(boot_id_);
    for (const Listed* object : objects) {
      // Without an ETag, a change could not be noticed.
      if (object->digest.empty() || object->etag.empty()) continue;
      (*page.add_objects() = object->ToObject()).set_digest(object->digest);
    }
    if (!page.objects().empty()) index_.Append(page);
  }

  // Null unless the object is still listed as it was, and its content is in the cache.
  Listed* Recall(const BucketObject& known, bool is_of_this_boot) {
    const std::string path = PathOfKey(url_, request_.input.path(), known.key());
    const auto found = std::ranges::lower_bound(objects_, path, {}, &Listed::path);
    if (found == objects_.end() || found->key != known.key() || found->etag != known.etag() ||
        found->size != known.size_bytes() || !IsDigest(known.digest())) {
      return nullptr;
    }
    request_.hold.Add(known.digest());
    BlobCache& blobs = request_.cache.blobs();
    if (!(is_of_this_boot && blobs.Has(known.digest(), found->size)) &&
        !blobs.HasAfterCheck(known.digest(), found->size)) {
      return nullptr;
    }
    found->digest = known.digest();
    return &*found;
  }

  // To list an object is not to be allowed to read it.
  absl::Status TakeCached() {
    std::vector<bool> was_read(objects_.size());
    absl::Status wanted;
    index_.Read([&](const Index::Page& page) {
      is_index_stale_ |= page.credentials() != credentials_ || page.boot_id() != boot_id_;
      for (const BucketObject& known : page.objects()) {
        const Listed* object = wanted.ok() ? Recall(known, page.boot_id() == boot_id_) : nullptr;
        is_index_stale_ |= object == nullptr;
        if (object != nullptr && page.credentials() == credentials_) {
          was_read[object - objects_.data()] = true;
        }
      }
      wanted.Update(request_.transfer.CheckIsWanted());
    });
    RETURN_IF_ERROR(wanted);
    Objects proven;
    Objects unproven;
    for (size_t i = 0; i < objects_.size(); ++i) {
      if (!objects_[i].digest.empty()) (was_read[i] ? proven : unproven).push_back(&objects_[i]);
    }
    if (!unproven.empty()) request_.announce("checking its keys against " + url_.ToString());
    for (const std::span<Listed* const> batch : BatchesOf(unproven)) {
      RETURN_IF_ERROR(session_.Call(Asking(store::v1::BUCKET_ACTION_PEEK, batch)));
    }
    // The same keys may have lost the permission since.
    Objects sample;
    const size_t samples = std::min(proven.size(), kSampledObjects);
    for (size_t i = 0; i < samples; ++i) sample.push_back(proven[i * proven.size() / samples]);
    return session_.Call(Asking(store::v1::BUCKET_ACTION_HEAD, sample));
  }

  absl::Status GetMissing() {
    Objects missing;
    for (Listed& object : objects_) {
      if (object.size == 0 || !object.digest.empty()) continue;
      missing.push_back(&object);
      missing_bytes_ = std::min(missing_bytes_ + object.size, INT64_MAX / 2);
    }
    if (!missing.empty()) {
      RETURN_IF_ERROR(request_.cache.MakeRoom(missing_bytes_, request_.transfer));
    }
    for (const std::span<Listed* const> batch : BatchesOf(missing)) {
      CacheWriter writer(request_.cache.blobs(), request_.hold);
      absl::Status status = GetBatch(batch, writer);
      status.Update(writer.Flush());
      Remember(batch);  // Also after a failure, so that the next attempt goes on from here.
      RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  absl::Status GetBatch(std::span<Listed* const> batch, CacheWriter& writer) {
    const auto take = [&](const BucketReply& reply, std::string_view data) -> absl::Status {
      if (reply.index() < 0 || reply.index() >= std::ssize(batch) ||
          !batch[reply.index()]->digest.empty()) {
        return absl::InternalError("muster-s3 sent what it was not asked for");
      }
      Listed& object = *batch[reply.index()];
      ASSIGN_OR_RETURN(object.digest, writer.Append(reply.index(), object.size, data));
      arrived_bytes_ += std::ssize(data);
      request_.announce(absl::StrCat("downloading ", url_.ToString(), ": ",
                                     FormatBytes(arrived_bytes_), " of ",
                                     FormatBytes(missing_bytes_)));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(session_.Call(Asking(store::v1::BUCKET_ACTION_GET, batch), take));
    const auto has_come = [](const Listed* object) { return !object->digest.empty(); };
    return std::ranges::all_of(batch, has_come) ? absl::OkStatus()
                                                : absl::InternalError("muster-s3 left objects out");
  }

  void RewriteIndex() {
    Objects all;
    for (Listed& object : objects_) all.push_back(&object);
    index_.Clear();
    for (const std::span<Listed* const> batch : BatchesOf(all)) Remember(batch);
  }

  absl::StatusOr<std::string> StoreTree() {
    CacheWriter writer(request_.cache.blobs(), request_.hold);
    ASSIGN_OR_RETURN(const std::string digest_of_nothing, writer.Append(0, 0, ""));
    std::string listing;
    for (const Listed& object : objects_) {
      v1::FileEntry entry;
      entry.set_path(object.path);
      if (object.is_folder()) {
        entry.set_folder(true);
      } else {
        entry.set_digest(object.size == 0 ? digest_of_nothing : object.digest);
        entry.set_size_bytes(object.size);
        entry.set_mode(0644);
      }
      AppendSerialized(entry, listing);
    }
    std::string digest = DigestOf(listing);
    request_.hold.Add(digest);
    if (!request_.cache.blobs().HasAfterCheck(digest, std::ssize(listing))) {
      RETURN_IF_ERROR(request_.cache.MakeRoom(std::ssize(listing), request_.transfer));
      RETURN_IF_ERROR(writer.Append(0, std::ssize(listing), listing).status());
    }
    RETURN_IF_ERROR(writer.Flush());
    return digest;
  }

  Session& session_;
  const DownloadRequest& request_;
  const BucketUrl url_;
  Index& index_;
  const std::string credentials_ = DigestOfSettings(
      session_, {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"});
  const std::string boot_id_ = BootId();
  std::vector<Listed> objects_;
  bool is_index_stale_ = false;
  int64_t missing_bytes_ = 0;
  int64_t arrived_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::string> Download(Session& session, const DownloadRequest& request) {
  ASSIGN_OR_RETURN(const BucketUrl url, ParseBucketUrl(request.input.url()));
  const std::string name =
      absl::StrCat(DigestOfSettings(session, {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"}),
                   DigestOf(request.owner), url.bucket, "/", url.Folder());
  ASSIGN_OR_RETURN(Index index, Index::Open(request.cache, name, request.wait));
  for (int listings = 1;; ++listings) {
    absl::StatusOr<std::string> tree = Downloader(session, request, url, index).Run();
    const bool has_changed = IsBucketError(tree.status()) &&
                             (absl::IsAborted(tree.status()) || absl::IsNotFound(tree.status()));
    if (!has_changed || listings == kListings) return tree;
  }
}

}  // namespace muster::buckets
