// The journal has a heading, `known_since_`, and then a key and a time on each line. Times are in
// microseconds since 1970.
#include "coordinator/blobs/blob_claims.h"

#include <charconv>
#include <fstream>

#include "absl/hash/hash.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

constexpr std::string_view kJournalHeading = "muster claims 1";
constexpr absl::Duration kDownloadPause = absl::Minutes(1);
constexpr absl::Duration kLongestDownload = absl::Hours(1);

std::string JournalLine(BlobKey key, absl::Time time) {
  return absl::StrCat(key, " ", absl::ToUnixMicros(time), "\n");
}

}  // namespace

BlobKey KeyOf(std::string_view digest) {
  BlobKey key = 0;
  const std::string_view start = digest.substr(0, 2 * sizeof(key));
  std::from_chars(start.begin(), start.end(), key, 16);
  return key;
}

BlobClaims::BlobClaims(fs::path journal, StateMirror& mirror)
    : journal_(std::move(journal)), mirror_(mirror) {
  const absl::MutexLock lock(mutex_);
  Load();
}

void BlobClaims::Load() {
  std::ifstream file(journal_);
  std::string line;
  int64_t micros = 0;
  if (!std::getline(file, line) || line != kJournalHeading || !std::getline(file, line) ||
      !absl::SimpleAtoi(line, &micros)) {
    return Save();
  }
  known_since_ = absl::FromUnixMicros(micros);
  while (std::getline(file, line)) {
    const std::pair<std::string_view, std::string_view> words = absl::StrSplit(line, ' ');
    BlobKey key = 0;
    if (absl::SimpleAtoi(words.first, &key) && absl::SimpleAtoi(words.second, &micros)) {
      clients_[key] = std::max(clients_[key], absl::FromUnixMicros(micros));
    }
  }
}

void BlobClaims::Save() {
  std::string text = absl::StrCat(kJournalHeading, "\n", absl::ToUnixMicros(known_since_), "\n");
  for (const auto& [key, time] : clients_) text += JournalLine(key, time);
  if (WritePrivateFile(journal_, text).ok()) mirror_.Save(journal_).IgnoreError();
}

void BlobClaims::AddForClient(const std::vector<std::string>& digests) {
  const absl::MutexLock lock(mutex_);
  AwaitDeletionOf(digests);
  const absl::Time now = absl::Now();
  std::string lines;
  for (const std::string& digest : digests) {
    const absl::Time before = std::exchange(clients_[KeyOf(digest)], now);
    // A submit claims each blob several times, and one line a minute is exact enough.
    if (absl::ToUnixSeconds(before) / 60 != absl::ToUnixSeconds(now) / 60) {
      lines += JournalLine(KeyOf(digest), now);
    }
  }
  if (lines.empty()) return;
  // The empty line ends one that a crash tore.
  const absl::StatusOr<Fd> file = OpenFile(journal_, O_WRONLY | O_APPEND);
  if (!file.ok()) return;
  lines.insert(0, "\n");
  mirror_.Append(journal_, FileSize(journal_), lines).IgnoreError();
  WriteAll(*file, lines, journal_).IgnoreError();
}

void BlobClaims::AddForDownload(const std::vector<std::string>& digests) {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  if (last_download_ < now - kDownloadPause) downloads_.clear();
  last_download_ = std::max(last_download_, now);
  for (const std::string& digest : digests) downloads_[KeyOf(digest)] = now;
}

void BlobClaims::NoteDownload(absl::Duration unseen) {
  AddForDownload({});
  const absl::MutexLock lock(mutex_);
  last_download_ = std::max(last_download_, absl::Now() + unseen);
}

void BlobClaims::AddForNode(const std::string& node, std::vector<std::string> digests) {
  if (digests.empty()) return;
  const size_t hash = absl::HashOf(digests);
  const absl::MutexLock lock(mutex_);
  AwaitDeletionOf(digests);
  Question& question = questions_[node][hash];
  question.time = absl::Now();
  if (!question.digests.empty()) return;
  for (const std::string& digest : digests) ++question_counts_[KeyOf(digest)];
  question.digests = std::move(digests);
}

void BlobClaims::BeginDelivery(const std::string& node, absl::Duration patience) {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  Delivery& delivery = deliveries_[node];
  if (delivery.end < now) delivery.start = now;  // Else it builds on a try that was cut off.
  delivery.end = std::max(delivery.end, now + patience);
}

void BlobClaims::EndDelivery(const std::string& node) {
  const absl::MutexLock lock(mutex_);
  deliveries_.erase(node);
}

std::vector<std::string> BlobClaims::EndForNodes(
    const std::function<NodeUploads(const std::string& node)>& uploads_of) {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  std::erase_if(deliveries_, [&](const auto& item) { return item.second.end < now; });
  std::vector<std::string> ended;
  for (auto& [node, questions] : questions_) {
    NodeUploads uploads = uploads_of(node);
    if (const auto delivery = deliveries_.find(node); delivery != deliveries_.end()) {
      uploads.since = std::min(uploads.since, delivery->second.start);
    }
    std::vector<Question> listings;
    std::erase_if(questions, [&](const auto& item) {
      const Question& question = item.second;
      const bool has_lapsed = question.time < std::max(uploads.since, now - kClaimLifetime);
      const bool is_used =
          question.digests.size() > 1 && uploads.trees.contains(question.digests.back());
      if (!has_lapsed && !is_used) return false;
      // Another job there may be uploading an equal tree, as all empty ones are.
      if (!has_lapsed) listings.push_back({question.time, {question.digests.back()}});
      ended.insert(ended.end(), question.digests.begin(), question.digests.end());
      return true;
    });
    for (Question& listing : listings) {
      Question& kept = questions[absl::HashOf(listing.digests)];
      if (kept.digests.empty()) ++question_counts_[KeyOf(listing.digests.front())];
      kept = {std::max(kept.time, listing.time), std::move(listing.digests)};
    }
  }
  std::erase_if(questions_, [](const auto& item) { return item.second.empty(); });
  for (const std::string& digest : ended) {
    if (--question_counts_[KeyOf(digest)] == 0) question_counts_.erase(KeyOf(digest));
  }
  return ended;
}

bool BlobClaims::IsClaimedByNode(const std::string& digest) const {
  const absl::MutexLock lock(mutex_);
  return question_counts_.contains(KeyOf(digest));
}

void BlobClaims::Compact() {
  const absl::MutexLock lock(mutex_);
  const auto older_than = [](absl::Duration age) {
    return [oldest = absl::Now() - age](const auto& claim) { return claim.second < oldest; };
  };
  absl::erase_if(downloads_, older_than(kLongestDownload));
  if (absl::erase_if(clients_, older_than(kClaimLifetime)) > 0) Save();
}

void BlobClaims::DistrustPast() {
  const absl::MutexLock lock(mutex_);
  known_since_ = absl::Now();
  Save();
}

bool BlobClaims::IsClaimed(const Candidate& blob, absl::Time now) const {
  const BlobKey key = KeyOf(blob.digest);
  const Terms& terms = blob.terms;
  const auto has_claim = [&](const auto& claims, absl::Time since) {
    const auto claim = claims.find(key);
    return claim != claims.end() && claim->second >= since;
  };
  const auto may_be_touched = [&](absl::Time from, absl::Time until) {
    return from < until && blob.info.touched_until >= from && blob.info.touched_from < until;
  };
  const bool is_downloading = terms.honours_downloads && last_download_ >= now - kDownloadPause;
  return question_counts_.contains(key) || has_claim(clients_, terms.clients_since) ||
         (is_downloading && has_claim(downloads_, now - kLongestDownload)) ||
         may_be_touched(terms.clients_since, known_since_) ||
         may_be_touched(terms.nodes_since, started_);
}

void BlobClaims::DeleteUnclaimed(std::span<const Candidate> candidates,
                                 absl::FunctionRef<void(BlobPlace::Digests)> remove) {
  std::vector<std::string> unclaimed;
  {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    for (const Candidate& blob : candidates) {
      if (IsClaimed(blob, now)) continue;
      being_deleted_.insert(KeyOf(blob.digest));
      unclaimed.push_back(blob.digest);
    }
  }
  if (unclaimed.empty()) return;
  remove(unclaimed);
  const absl::MutexLock lock(mutex_);
  for (const std::string& digest : unclaimed) being_deleted_.erase(KeyOf(digest));
  deleted_.SignalAll();
}

void BlobClaims::AwaitDeletionOf(const std::vector<std::string>& digests) {
  for (size_t i = 0; i < digests.size() && !being_deleted_.empty();) {
    if (!being_deleted_.contains(KeyOf(digests[i++]))) continue;
    deleted_.Wait(&mutex_);
    i = 0;  // The next deletion may have begun.
  }
}

}  // namespace muster
