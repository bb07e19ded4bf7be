#include "coordinator/store/coordinator_registry.h"

#include "absl/strings/str_cat.h"
#include "common/config/addresses.h"
#include "common/files/digest.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/store/lease.h"

namespace muster {
namespace {

// Stored.
enum Verdict : int64_t { kUnjudged = 0, kAccepted = 1, kOtherFolder = 2, kOtherStorage = 3 };

constexpr int64_t kMinuteMillis = 60'000;
constexpr int64_t kWeekMillis = kMinuteMillis * 60 * 24 * 7;

}  // namespace

CoordinatorRegistry::CoordinatorRegistry(sql::Database& election, StateFolder folder, Member self)
    : election_(election),
      folder_(std::move(folder)),
      self_(std::move(self)),
      challenge_("standby-" + RandomHex(16)) {}

CoordinatorRegistry::~CoordinatorRegistry() { RemoveAll(folder_.postgres() / challenge_); }

absl::Status CoordinatorRegistry::Enter() {
  RETURN_IF_ERROR(MakeFolders(folder_.postgres(), 0700));
  RETURN_IF_ERROR(OpenFile(folder_.postgres() / challenge_, O_WRONLY | O_CREAT).status());
  RETURN_IF_ERROR(election_.Run(
      absl::StrCat("DELETE FROM coordinators WHERE seat = ? OR seen_millis + ? < ", kNowMillis),
      {self_.seat, kWeekMillis}));
  return election_.Run(
      absl::StrCat("INSERT INTO coordinators VALUES (?, ?, ?, ?, ?, ", kNowMillis, ")"),
      {self_.seat, self_.address, challenge_, self_.storage_digest, int64_t{kUnjudged}});
}

absl::Status CoordinatorRegistry::StayListed() {
  return election_.Run(absl::StrCat("UPDATE coordinators SET seen_millis = ", kNowMillis,
                                    " WHERE seat = ? AND seen_millis + ? < ", kNowMillis),
                       {self_.seat, kMinuteMillis});
}

absl::StatusOr<bool> CoordinatorRegistry::IsAccepted() {
  RETURN_IF_ERROR(StayListed());
  ASSIGN_OR_RETURN(
      const int64_t verdict,
      election_.Integer("SELECT verdict FROM coordinators WHERE seat = ?", {self_.seat}));
  if (verdict == kOtherFolder) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the leader does not see a file that this coordinator put in ",
        Printable(folder_.root.native()),
        "; every coordinator needs the same folder as its --state-dir, mounted and not copied"));
  }
  if (verdict == kOtherStorage) {
    return absl::FailedPreconditionError(
        "this coordinator's --blob-store, --secret-key or --blob-dir is not the leader's; give all "
        "of "
        "them the same");
  }
  return verdict == kAccepted;
}

absl::StatusOr<std::vector<std::string>> CoordinatorRegistry::Review() {
  RETURN_IF_ERROR(StayListed());
  std::set<std::string> addresses = {self_.address};
  std::map<std::string, Verdict> verdicts;  // By challenge.
  RETURN_IF_ERROR(election_.Run(
      absl::StrCat("SELECT address, challenge, storage_digest, verdict FROM coordinators "
                   "WHERE seen_millis + ? >= ",
                   kNowMillis, " ORDER BY seen_millis DESC"),
      {kWeekMillis}, [&](const sql::Row& row) {
        auto verdict = static_cast<Verdict>(row.Integer(3));
        if (verdict == kUnjudged) {
          std::error_code ignored;
          const bool lacks_folder =
              self_.needs_same_folder && !fs::exists(folder_.postgres() / row.Bytes(1), ignored);
          verdict = row.Bytes(2) != self_.storage_digest ? kOtherStorage
                    : lacks_folder                       ? kOtherFolder
                                                         : kAccepted;
          verdicts[std::string(row.Bytes(1))] = verdict;
        }
        if (verdict == kAccepted && addresses.size() < kMaxAddresses) {
          addresses.emplace(row.Bytes(0));
        }
        return true;
      }));
  for (const auto& [challenge, verdict] : verdicts) {
    RETURN_IF_ERROR(election_.Run("UPDATE coordinators SET verdict = ? WHERE challenge = ?",
                                  {int64_t{verdict}, challenge}));
    RemoveAll(folder_.postgres() / fs::path(challenge).filename());
  }
  return std::vector(addresses.begin(), addresses.end());
}

}  // namespace muster
