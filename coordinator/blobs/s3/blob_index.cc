#include "coordinator/blobs/s3/blob_index.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/os/task_window.h"
#include "common/status/macros.h"

namespace muster {

absl::StatusOr<std::optional<BlobInfo>> BlobIndex::Find(const std::string& digest) {
  const RawDigest key = ToRaw(digest);
  Shard& shard = shards_[ShardOf(key)];
  for (;;) {
    bool is_doubted = false;
    {
      const absl::MutexLock lock(shard.mutex);
      const auto found = shard.entries.find(key);
      if (found != shard.entries.end() && found->second.size >= 0) {
        return BlobInfo{found->second.size, absl::FromUnixMicros(found->second.written_micros)};
      }
      is_doubted = found != shard.entries.end() && found->second.size == kDoubted;
      if (shard.is_listed && !is_doubted) return std::nullopt;
    }
    RETURN_IF_ERROR(is_doubted ? Resolve(digest)
                               : ListShard(ShardOf(key), /*even_if_listed=*/false));
  }
}

absl::Status BlobIndex::Resolve(const std::string& digest) {
  const absl::StatusOr<Bucket::Object> object = bucket_.Head(BlobKeyOf(digest));
  if (!absl::IsNotFound(object.status())) RETURN_IF_ERROR(object.status());
  const RawDigest key = ToRaw(digest);
  Shard& shard = shards_[ShardOf(key)];
  const absl::MutexLock lock(shard.mutex);
  const auto entry = shard.entries.find(key);
  if (entry == shard.entries.end() || entry->second.size != kDoubted) return absl::OkStatus();
  if (object.ok()) {
    entry->second = {object->size, absl::ToUnixMicros(object->modified)};
  } else {
    shard.entries.erase(entry);
  }
  return absl::OkStatus();
}

void BlobIndex::Add(const std::string& digest, int64_t size) {
  Set(digest, Entry{size, absl::ToUnixMicros(absl::Now())});
}

void BlobIndex::Remove(const std::string& digest) { Set(digest, std::nullopt); }

void BlobIndex::Distrust(const std::string& digest) { Set(digest, Entry{kDistrusted}); }

void BlobIndex::Doubt(const std::string& digest) { Set(digest, Entry{kDoubted}); }

void BlobIndex::Set(const std::string& digest, std::optional<Entry> entry) {
  const RawDigest key = ToRaw(digest);
  Shard& shard = shards_[ShardOf(key)];
  const absl::MutexLock lock(shard.mutex);
  if (shard.changes) (*shard.changes)[key] = entry;
  if (entry) {
    shard.entries[key] = *entry;
  } else {
    shard.entries.erase(key);
  }
}

absl::Status BlobIndex::ListShard(int number, bool even_if_listed) {
  Shard& shard = shards_[number];
  const absl::MutexLock only_listing(shard.listing);
  {
    const absl::MutexLock lock(shard.mutex);
    if (shard.is_listed && !even_if_listed) return absl::OkStatus();
    shard.changes.emplace();
  }
  absl::flat_hash_map<RawDigest, Entry> listed;
  const absl::Status status = bucket_.List(
      absl::StrCat(kBlobKeyPrefix, absl::Hex(number)), [&](const Bucket::Object& item) {
        const std::string_view digest = std::string_view(item.key).substr(kBlobKeyPrefix.size());
        if (IsDigest(digest))
          listed[ToRaw(digest)] = {item.size, absl::ToUnixMicros(item.modified)};
        return true;
      });
  const absl::MutexLock lock(shard.mutex);
  const auto changes = *std::exchange(shard.changes, std::nullopt);
  RETURN_IF_ERROR(status);
  // What is known already has its time by this machine's clock, or is distrusted.
  for (auto& [key, entry] : listed) {
    const auto known = shard.entries.find(key);
    if (known != shard.entries.end() && known->second.size != kDoubted) entry = known->second;
  }
  for (const auto& [key, entry] : changes) {
    if (entry) {
      listed[key] = *entry;
    } else {
      listed.erase(key);
    }
  }
  shard.entries = std::move(listed);
  shard.is_listed = true;
  return absl::OkStatus();
}

absl::Status BlobIndex::List(absl::FunctionRef<absl::Status(const std::string& digest)> visit) {
  TaskWindow<absl::Status> listings(shards_.size(), 0);
  for (int number = 0; number < std::ssize(shards_); ++number) {
    listings.Start(0, [this, number] { return ListShard(number, /*even_if_listed=*/true); });
  }
  for (Shard& shard : shards_) {
    RETURN_IF_ERROR(listings.Take());
    std::vector<RawDigest> keys;
    {
      const absl::MutexLock lock(shard.mutex);
      for (const auto& [key, entry] : shard.entries) {
        if (entry.size >= 0) keys.push_back(key);
      }
    }
    for (const RawDigest& key : keys) {
      RETURN_IF_ERROR(visit(ToHex(key)));
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
