#include "agent/buckets/listing.h"

#include <climits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/tree.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::buckets {
namespace {

constexpr int64_t kMostObjectBytes = 64 * 1024 * kGiB;
constexpr int64_t kEntryOverheadBytes = 100;  // Of a FileEntry, beside its path.

absl::Status Unusable(const Listed& object, std::string_view problem) {
  return BucketError(absl::StatusCode::kFailedPrecondition,
                     absl::StrCat("the key ", Quoted(object.key), " ", problem,
                                  "; rename it, or name a prefix that leaves it out"));
}

absl::Status CheckCanBeFile(const Listed& object) {
  if (!IsSafePath(object.path)) return Unusable(object, "has `.`, `..` or a NUL in its path");
  for (const std::string_view name : absl::StrSplit(object.path, '/')) {
    if (name.size() > NAME_MAX) return Unusable(object, "has a name of more than 255 bytes");
  }
  if (object.size < 0 || object.size > kMostObjectBytes) return Unusable(object, "is over 64 TiB");
  if (object.is_folder() && object.size > 0)
    return Unusable(object, "names a folder, but has content");
  return absl::OkStatus();
}

// An empty object with the name of a folder only marks that, as some tools do.
absl::Status DropMarkersAndCheck(std::vector<Listed>& objects) {
  std::ranges::sort(objects, [](const Listed& a, const Listed& b) {
    return std::tuple(std::string_view(a.path), !a.is_folder(), std::string_view(a.key)) <
           std::tuple(std::string_view(b.path), !b.is_folder(), std::string_view(b.key));
  });
  std::vector<bool> is_kept(objects.size(), true);
  for (size_t i = 0; i < objects.size(); ++i) {
    const Listed& object = objects[i];
    const bool repeats = i > 0 && objects[i - 1].path == object.path;
    const auto child = std::ranges::lower_bound(objects, object.path + "/", {}, &Listed::path);
    const bool has_child = child != objects.end() && IsUnder(child->path, object.path);
    if (!repeats && !has_child) continue;
    is_kept[i] = false;
    const Listed& other = repeats ? objects[i - 1] : *child;
    const bool is_marker = object.size == 0 && (has_child || other.is_folder());
    if (is_marker || other.key == object.key) continue;
    return Unusable(object, absl::StrCat("needs the same path as ", Quoted(other.key)));
  }
  std::erase_if(objects, [&](const Listed& object) { return !is_kept[&object - objects.data()]; });
  return absl::OkStatus();
}

Listed ToListed(const BucketObject& object, std::string path) {
  return {object.key(), std::move(path), object.etag(), object.size_bytes()};
}

absl::StatusOr<std::vector<Listed>> ListFolder(Session& session, const BucketUrl& url,
                                               const std::string& path) {
  BucketRequest request = RequestFor(store::v1::BUCKET_ACTION_LIST, url.bucket);
  request.add_objects()->set_key(url.Folder());
  std::vector<Listed> objects;
  int64_t count = 0;
  int64_t listing_bytes = 0;
  const auto take = [&](const BucketReply& reply, std::string_view /*data*/) -> absl::Status {
    for (const BucketObject& object : reply.objects()) {
      listing_bytes += std::ssize(object.key()) + std::ssize(path) + std::ssize(object.etag()) +
                       kEntryOverheadBytes;
      if (++count > kMaxTreeEntries || listing_bytes > kMaxTreeBytes) {
        return BucketError(absl::StatusCode::kOutOfRange,
                           absl::StrCat("it is past the limit of ", kMaxTreeEntries,
                                        " objects, or ", FormatBytes(kMaxTreeBytes),
                                        " for their list; pack them into larger ones"));
      }
      if (!object.key().starts_with(url.Folder())) continue;
      RETURN_IF_ERROR(CheckCanBeFile(
          objects.emplace_back(ToListed(object, PathOfKey(url, path, object.key())))));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(session.Call(request, take));
  RETURN_IF_ERROR(DropMarkersAndCheck(objects));
  if (std::ranges::all_of(objects, &Listed::is_folder)) objects.clear();
  return objects;
}

absl::StatusOr<Listed> FindObject(Session& session, const BucketUrl& url, const std::string& path) {
  BucketRequest request = RequestFor(store::v1::BUCKET_ACTION_HEAD, url.bucket);
  request.add_objects()->set_key(url.key);
  Listed found = {url.key, path};
  RETURN_IF_ERROR(session.Call(request, [&](const BucketReply& reply, std::string_view /*data*/) {
    for (const BucketObject& object : reply.objects()) found = ToListed(object, path);
    return CheckCanBeFile(found);
  }));
  return found;
}

}  // namespace

BucketObject Listed::ToObject() const {
  BucketObject object;
  object.set_key(key);
  object.set_size_bytes(size);
  object.set_etag(etag);
  return object;
}

std::string PathOfKey(const BucketUrl& url, const std::string& path, std::string_view key) {
  std::string joined = path;
  key.remove_prefix(std::min(key.size(), url.Folder().size()));
  for (const std::string_view name : absl::StrSplit(key, '/', absl::SkipEmpty())) {
    absl::StrAppend(&joined, "/", name);
  }
  return joined;
}

absl::StatusOr<std::vector<Listed>> ListInput(Session& session, const BucketUrl& url,
                                              const std::string& path) {
  absl::StatusOr<std::vector<Listed>> folder = ListFolder(session, url, path);
  // One may be allowed to read an object, and not to list its bucket.
  if (!folder.ok() && !absl::IsPermissionDenied(folder.status())) return folder;
  const bool has_files = folder.ok() && !folder->empty();
  if (url.key != url.Folder()) {
    const absl::StatusOr<Listed> object = FindObject(session, url, path);
    const absl::Status& status = object.status();
    const bool is_answer = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
    if (!status.ok() && !(IsBucketError(status) && (is_answer || has_files))) return status;
    if (object.ok() && object->size > 0 && has_files) {
      return BucketError(absl::StatusCode::kFailedPrecondition,
                         "it is both an object and a prefix; end it with `/` to mean the prefix");
    }
    // An empty one may mark a folder that is empty, or that cannot be listed.
    if (object.ok() && object->size > 0) return std::vector{*object};
    if (folder.ok() && !has_files && absl::IsPermissionDenied(status)) return status;
  }
  if (has_files || !folder.ok()) return folder;
  return BucketError(absl::StatusCode::kFailedPrecondition,
                     "it holds no data; give a whole folder's name or an object's, since neither "
                     "patterns nor the start of a name are matched");
}

}  // namespace muster::buckets
