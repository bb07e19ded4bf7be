#include "coordinator/blobs/blob_claims.h"

#include <gmock/gmock.h>

#include "common/files/digest.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

class BlobClaimsTest : public testing::Test {
 protected:
  // As if it had been written or asked for `age` ago.
  std::string Blob(std::string_view content, absl::Duration age = -absl::Seconds(1)) {
    std::string digest = DigestOf(content);
    const absl::Time touched = absl::Now() - age;
    blobs_[digest] = {std::ssize(content), touched, touched};
    return digest;
  }

  bool Deletes(const std::string& digest) {
    const BlobClaims::Candidate candidate = {digest, blobs_.at(digest), terms_};
    claims_->DeleteUnclaimed(
        {&candidate, 1}, [&](BlobPlace::Digests unclaimed) { blobs_.erase(unclaimed.front()); });
    return !blobs_.contains(digest);
  }

  void EndUploads(absl::Time since, const std::set<std::string>& trees = {}) {
    claims_->EndForNodes([&](const std::string&) { return BlobClaims::NodeUploads{since, trees}; });
  }

  std::map<std::string, BlobInfo> blobs_;
  const ScratchFolder folder_;
  const fs::path journal_ = folder_.path() / "claims";
  std::optional<BlobClaims> claims_{std::in_place, journal_};
  BlobClaims::Terms terms_ = {.clients_since = absl::Now() - kClaimLifetime};
};

TEST_F(BlobClaimsTest, ALongUploadKeepsItsOwnFilesAndNoOthersOfItsNode) {
  const absl::Time start = absl::Now();
  const std::string slow = Blob("slow");
  const std::string both = Blob("both");
  const std::string quick = Blob("quick");
  claims_->AddForNode("a", {slow, both, DigestOf("slow tree")});
  claims_->AddForNode("a", {quick, both, DigestOf("quick tree")});
  EndUploads(start, {DigestOf("quick tree")});
  EXPECT_TRUE(Deletes(quick));
  EXPECT_FALSE(Deletes(slow));
  EXPECT_FALSE(Deletes(both));
  EndUploads(absl::InfiniteFuture());
  EXPECT_TRUE(Deletes(slow));
  EXPECT_TRUE(Deletes(both));
}

TEST_F(BlobClaimsTest, ADeliveryOutlastsTheNodesAttempts) {
  const std::string blob = Blob("result");
  claims_->BeginDelivery("a", absl::Hours(1));
  claims_->AddForNode("a", {blob});
  EndUploads(absl::InfiniteFuture());
  EXPECT_FALSE(Deletes(blob));
  claims_->EndDelivery("a");
  EndUploads(absl::InfiniteFuture());
  EXPECT_TRUE(Deletes(blob));
}

TEST_F(BlobClaimsTest, ARestartKeepsWhatClientsAndUploadsUnderWayHaveAskedFor) {
  std::ofstream(journal_) << "muster claims 1\n0\n";
  const std::string clients = Blob("client's", absl::Hours(2));
  const std::string earlier = Blob("earlier", absl::Hours(2));
  const std::string under_way = Blob("under way", absl::Minutes(30));
  claims_->AddForClient({clients});
  claims_.emplace(journal_);
  terms_.nodes_since = absl::Now() - absl::Hours(1);
  EXPECT_FALSE(Deletes(clients));
  EXPECT_FALSE(Deletes(under_way));
  EXPECT_TRUE(Deletes(earlier));
}

TEST_F(BlobClaimsTest, WhatIsOlderThanTheJournalStaysForADay) {
  EXPECT_FALSE(Deletes(Blob("recent", absl::Hours(23))));
  EXPECT_TRUE(Deletes(Blob("old", absl::Hours(25))));
}

TEST_F(BlobClaimsTest, WithoutARecordOfTouchesAnyBlobMayHaveBeenAskedFor) {
  const std::string old = Blob("old", absl::Hours(25));
  const std::string fresh = Blob("fresh");
  for (auto& [digest, info] : blobs_) info.touched_until = absl::InfiniteFuture();
  EXPECT_TRUE(Deletes(fresh));
  EXPECT_FALSE(Deletes(old));
  terms_.clients_since = absl::Now() + absl::Seconds(1);
  EXPECT_TRUE(Deletes(old));
}

TEST_F(BlobClaimsTest, ADownloadGivesWayToAFullDisk) {
  const std::string blob = Blob("checkpoint");
  claims_->AddForDownload({blob});
  EXPECT_FALSE(Deletes(blob));
  terms_.honours_downloads = false;
  EXPECT_TRUE(Deletes(blob));
}

}  // namespace
}  // namespace muster
