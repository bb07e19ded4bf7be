// A pack is named MICROSECONDS-RANDOM.pack, by the time of its writing.
// It has a heading, the number of its blobs, an index, and then the content. An index entry is
// a raw digest, an offset and a size. Numbers have 32 bits, the lowest byte first. The digest of a
// blob that has been erased is all zeros.
#include "common/files/pack.h"

#include <bit>
#include <charconv>
#include <cstring>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr std::string_view kPackHeading = "muster pack 1\n";
constexpr std::string_view kPackSuffix = ".pack";
constexpr absl::Duration kTouchInterval = absl::Seconds(1);
constexpr absl::Duration kReloadInterval = absl::Seconds(1);
constexpr absl::Duration kLongestWrite = absl::Hours(1);

struct IndexEntry {
  RawDigest digest = {};
  uint32_t offset = 0;
  uint32_t size = 0;
};
static_assert(sizeof(IndexEntry) == 40 && std::endian::native == std::endian::little);
constexpr int64_t kIndexStart = kPackHeading.size() + sizeof(uint32_t);

std::string_view BytesOf(const std::vector<IndexEntry>& index) {
  return {reinterpret_cast<const char*>(index.data()), index.size() * sizeof(IndexEntry)};
}

// DATA_LOSS if the file is no pack. A pack that has been cut short gives what is left.
absl::StatusOr<std::vector<IndexEntry>> ReadIndex(const Fd& file, const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string start, ReadAt(file, 0, kIndexStart, path));
  if (std::ssize(start) < kIndexStart || !start.starts_with(kPackHeading)) {
    return absl::DataLossError(Printable(path.native()) + " is damaged, or is from a newer Muster");
  }
  uint32_t count = 0;
  std::memcpy(&count, &start[kPackHeading.size()], sizeof count);
  std::vector<IndexEntry> index(std::min<size_t>(count, kPackLimits.count));
  const std::span bytes(reinterpret_cast<char*>(index.data()), BytesOf(index).size());
  ASSIGN_OR_RETURN(const size_t filled, ReadInto(file, kIndexStart, bytes, path));
  index.resize(filled / sizeof(IndexEntry));
  return index;
}

std::string SerializePack(std::span<const SmallBlob> blobs) {
  const auto count = static_cast<uint32_t>(blobs.size());
  std::vector<IndexEntry> index;
  auto offset = static_cast<uint32_t>(kIndexStart + count * sizeof(IndexEntry));
  for (const SmallBlob& blob : blobs) {
    index.push_back({ToRaw(blob.digest), offset, static_cast<uint32_t>(blob.content.size())});
    offset += index.back().size;
  }
  std::string pack(kPackHeading);
  pack.reserve(offset);
  pack.append(reinterpret_cast<const char*>(&count), sizeof count).append(BytesOf(index));
  for (const SmallBlob& blob : blobs) pack += blob.content;
  return pack;
}

absl::Status WriteAt(const Fd& file, int64_t offset, std::string_view data, const fs::path& path) {
  if (::lseek(file.get(), offset, SEEK_SET) < 0) return FileError("write", path);
  return WriteAll(file, data, path);
}

// Each run of erased blobs is one hole, so that the blocks within it are freed.
absl::Status ZeroErased(const Fd& file, const std::vector<IndexEntry>& index,
                        const fs::path& path) {
  const auto is_erased = [&](size_t i) {
    return i < index.size() && index[i].digest == RawDigest();
  };
  for (size_t i = 0; i < index.size(); ++i) {
    if (!is_erased(i)) continue;
    const int64_t start = index[i].offset;
    int64_t size = index[i].size;
    // A damaged entry must not take its neighbours' content with it.
    bool is_sound = start == (i == 0 ? kIndexStart + std::ssize(BytesOf(index))
                                     : int64_t{index[i - 1].offset} + index[i - 1].size);
    while (is_erased(i + 1)) size += index[++i].size;
    is_sound &=
        size <= kPackLimits.bytes && (i + 1 == index.size() || start + size == index[i + 1].offset);
    if (!is_sound || size == 0 ||
        ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size) == 0) {
      continue;
    }
    RETURN_IF_ERROR(WriteAt(file, start, std::string(size, '\0'), path));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PackFolder::Load() {
  const absl::MutexLock lock(mutex_);
  return loaded_ == absl::InfinitePast() || !load_failure_.ok() ? Reload() : absl::OkStatus();
}

absl::Status PackFolder::Reload() {
  load_failure_ = absl::OkStatus();
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; it != end; it.increment(error)) {
    const fs::path& path = it->path();
    if (numbers_.contains(path.stem().native())) continue;
    if (path.extension() == kPackSuffix) {
      load_failure_.Update(LoadPack(path).status());
    } else if (std::error_code ignored;
               it->last_write_time(ignored) <
               fs::file_time_type::clock::now() - absl::ToChronoHours(kLongestWrite)) {
      ::unlink(path.c_str());  // Its writer has crashed.
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    load_failure_ = FileError("read", folder_, error);
  }
  loaded_ = absl::Now();
  return load_failure_;
}

absl::StatusOr<std::set<uint32_t>> PackFolder::LoadPack(const fs::path& path) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  ASSIGN_OR_RETURN(const struct stat info, StatFile(file, path));
  const absl::StatusOr<std::vector<IndexEntry>> index = ReadIndex(file, path);
  std::set<uint32_t> superseded;
  if (absl::IsDataLoss(index.status())) {
    LOG(ERROR) << index.status().message() << "; its files count as missing";
    numbers_[path.stem().native()] = 0;
    return superseded;
  }
  RETURN_IF_ERROR(index.status());
  const uint32_t number = numbers_[path.stem().native()] = ++last_pack_;
  const std::string name = path.stem();
  int64_t written = 0;
  std::from_chars(name.data(), name.data() + name.size(), written);
  packs_[number] = {path, absl::FromUnixMicros(written), absl::TimeFromTimespec(info.st_mtim)};
  for (const IndexEntry& entry : *index) {
    if (entry.digest == RawDigest() || entry.size > kLargestSmallBlob) continue;
    const Place before = std::exchange(places_[entry.digest], {number, entry.offset, entry.size});
    if (packs_.contains(before.pack)) superseded.insert(before.pack);
  }
  return superseded;
}

const PackFolder::Place* PackFolder::PlaceOf(std::string_view digest) {
  const RawDigest raw = ToRaw(digest);
  // An earlier leader may have finished an upload after this one began.
  const bool may_have_more = durability_ == Durability::kFlushed && !places_.contains(raw) &&
                             absl::AbsDuration(absl::Now() - loaded_) > kReloadInterval;
  if (loaded_ == absl::InfinitePast() || may_have_more) Reload().IgnoreError();
  const auto found = places_.find(raw);
  return found != places_.end() && packs_.contains(found->second.pack) ? &found->second : nullptr;
}

absl::Status PackFolder::Add(std::span<const SmallBlob> blobs) {
  if (blobs.empty()) return absl::OkStatus();
  const std::string name = absl::StrCat(absl::ToUnixMicros(absl::Now()), "-", RandomHex(8));
  const fs::path path = folder_ / absl::StrCat(name, kPackSuffix);
  const fs::path temporary = folder_ / absl::StrCat(name, ".new");
  {
    const absl::MutexLock lock(mutex_);
    if (loaded_ == absl::InfinitePast()) Reload().IgnoreError();
    numbers_[name] = 0;  // So that no Reload shows it before it is on the disk.
  }
  absl::Cleanup undo = [&] {
    ::unlink(temporary.c_str());
    ::unlink(path.c_str());
    const absl::MutexLock lock(mutex_);
    numbers_.erase(name);
  };
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  ASSIGN_OR_RETURN(const Fd file, OpenFile(temporary, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(WriteAll(file, SerializePack(blobs), temporary));
  if (durability_ == Durability::kFlushed) {
    RETURN_IF_ERROR(CommitFile(file, temporary, path));
    RETURN_IF_ERROR(SyncPath(folder_.parent_path()));
  } else if (::rename(temporary.c_str(), path.c_str()) != 0) {
    return FileError("write", path);
  }
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const std::set<uint32_t> superseded, LoadPack(path));
  std::move(undo).Cancel();
  for (const uint32_t pack : superseded) Erase(pack).IgnoreError();
  return absl::OkStatus();
}

std::optional<PackFolder::Info> PackFolder::Find(std::string_view digest) {
  const absl::MutexLock lock(mutex_);
  const Place* place = PlaceOf(digest);
  if (place == nullptr) return std::nullopt;
  const Pack& pack = packs_.at(place->pack);
  return Info{place->size, pack.written, pack.touched + kTouchInterval};
}

bool PackFolder::Touch(std::string_view digest) {
  const absl::MutexLock lock(mutex_);
  const Place* place = PlaceOf(digest);
  if (place == nullptr) return false;
  Pack& pack = packs_.at(place->pack);
  const absl::Time now = absl::Now();
  if (absl::AbsDuration(now - pack.touched) < kTouchInterval) return true;
  if (::utimensat(AT_FDCWD, pack.path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) != 0) return false;
  pack.touched = now;
  return true;
}

absl::Status PackFolder::Remove(std::span<const std::string> digests) {
  std::set<uint32_t> changed;
  {
    const absl::MutexLock lock(mutex_);
    for (const std::string& digest : digests) {
      if (const Place* place = PlaceOf(digest)) changed.insert(place->pack);
      places_.erase(ToRaw(digest));
    }
  }
  absl::Status status;
  for (const uint32_t pack : changed) {
    const absl::MutexLock lock(mutex_);
    if (packs_.contains(pack)) status.Update(Erase(pack));
  }
  return status;
}

absl::Status PackFolder::Erase(uint32_t number) {
  const Pack pack = packs_.at(number);
  ASSIGN_OR_RETURN(const Fd file, OpenFile(pack.path, O_RDWR | O_NOFOLLOW));
  ASSIGN_OR_RETURN(std::vector<IndexEntry> index, ReadIndex(file, pack.path));
  bool is_empty = true;
  for (IndexEntry& entry : index) {
    const auto found = places_.find(entry.digest);
    const bool is_here = found != places_.end() && found->second.pack == number;
    if (!is_here) entry.digest = {};
    is_empty &= !is_here;
  }
  if (is_empty) {
    if (::unlink(pack.path.c_str()) != 0) return FileError("delete", pack.path);
    numbers_.erase(pack.path.stem().native());
    packs_.erase(number);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(WriteAt(file, kIndexStart, BytesOf(index), pack.path));
  // Or a crash could leave an entry whose content is gone.
  if (durability_ == Durability::kFlushed) RETURN_IF_ERROR(SyncFile(file, pack.path));
  RETURN_IF_ERROR(ZeroErased(file, index, pack.path));
  const timespec times[] = {{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(pack.touched)};
  ::futimens(file.get(), times);
  return absl::OkStatus();
}

std::vector<RawDigest> PackFolder::List() {
  std::vector<std::tuple<uint32_t, uint32_t, RawDigest>> blobs;
  {
    const absl::MutexLock lock(mutex_);
    Reload().IgnoreError();
    for (const auto& [digest, place] : places_) {
      if (packs_.contains(place.pack)) blobs.emplace_back(place.pack, place.offset, digest);
    }
  }
  std::ranges::sort(blobs);
  std::vector<RawDigest> digests;
  digests.reserve(blobs.size());
  for (const auto& [pack, offset, digest] : blobs) digests.push_back(digest);
  return digests;
}

bool PackFolder::RemovePack(const fs::path& path) {
  const absl::MutexLock lock(mutex_);
  if (const auto known = numbers_.find(path.stem().native()); known != numbers_.end()) {
    if (path.extension() != kPackSuffix) return false;  // It is being written.
    const Fd file = OpenFile(path, O_RDONLY).value_or(Fd());
    for (const IndexEntry& entry : ReadIndex(file, path).value_or(std::vector<IndexEntry>())) {
      const auto found = places_.find(entry.digest);
      if (found != places_.end() && found->second.pack == known->second) places_.erase(found);
    }
    packs_.erase(known->second);
    numbers_.erase(known);
    if (packs_.empty()) places_ = {};
  }
  return ::unlink(path.c_str()) == 0;
}

absl::StatusOr<std::string> PackFolder::Reader::Read(std::string_view digest) {
  for (;;) {
    Place place;
    {
      const absl::MutexLock lock(packs_.mutex_);
      const Place* found = packs_.PlaceOf(digest);
      if (found == nullptr) RETURN_IF_ERROR(packs_.load_failure_);
      if (found == nullptr) return absl::NotFoundError(absl::StrCat("no pack has ", digest));
      place = *found;
      if (place.pack != pack_) {
        path_ = packs_.packs_.at(place.pack).path;
        ASSIGN_OR_RETURN(file_, OpenFile(path_, O_RDONLY | O_NOFOLLOW));
        pack_ = place.pack;
      }
    }
    std::string content(place.size, '\0');
    ASSIGN_OR_RETURN(const size_t filled, ReadInto(file_, place.offset, content, path_));
    content.resize(filled);
    if (DigestOf(content) == digest) return content;
    const absl::MutexLock lock(packs_.mutex_);
    // It may have been erased meanwhile, or have moved to a newer pack.
    if (const Place* now = packs_.PlaceOf(digest); now == nullptr || now->pack != place.pack)
      continue;
    damaged_ = std::move(content);
    packs_.places_.erase(ToRaw(digest));
    packs_.Erase(place.pack).IgnoreError();
    return absl::DataLossError(absl::StrCat(Printable(path_.native()), " has damaged ", digest));
  }
}

}  // namespace muster
