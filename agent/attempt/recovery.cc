#include "agent/attempt/recovery.h"

#include "absl/log/log.h"
#include "agent/attempt/ranks/supervisor_client.h"
#include "common/os/impersonation.h"
#include "common/os/path_jail.h"

namespace muster {
namespace {

// Such a folder is only waiting to be deleted.
constexpr std::string_view kAsidePrefix = ".stored-";

fs::path RecordApart(const std::string& attempt_id, const Accounts& accounts) {
  return accounts.RecordsFolder() / attempt_id;
}

bool IsThere(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// The attempts that have files in a folder. The thread must impersonate its owner.
std::vector<AttemptFolder> AttemptsIn(const fs::path& root) {
  const std::string name = root.filename();
  if (name.starts_with(kAsidePrefix)) return {};
  // A job's id has no dot.
  if (name.find('.') != std::string::npos) {
    const AttemptFolder moved = AttemptFolder::At(root, name, kAttemptFolderFormat);
    return {IsThere(moved.own) ? moved : AttemptFolder::At(root, name, 1)};
  }
  std::vector<AttemptFolder> attempts;
  for (const fs::path& own : ListFolder(root / job_folder::kControl)) {
    if (own.filename().native().starts_with(name + ".")) attempts.push_back({root, own});
  }
  return attempts;
}

// Format 1 told what the checkpoint folder had started with in another way.
void Migrate(LaunchRecord& launch) {
  const std::string checkpoints = job_folder::CheckpointsOf(launch.assignment().spec());
  for (const store::v1::StampedFile& stamp : launch.checkpoints()) {
    if (stamp.inode() == 0) continue;
    v1::FileEntry& entry = *launch.add_restored();
    entry.set_path(absl::StrCat(checkpoints, "/", stamp.path()));
    entry.set_digest(stamp.content());
    entry.set_inherited(true);
    entry.set_size_bytes(stamp.size_bytes());
    entry.set_modified_nanos(stamp.modified_nanos());
  }
}

std::optional<LaunchRecord> ReadRecord(const AttemptFolder& folder, const Accounts& accounts) {
  const fs::path apart = RecordApart(folder.attempt_id(), accounts);
  const bool is_apart = accounts.OwnerOf(folder.root) || IsThere(apart);
  LaunchRecord launch;
  if (!launch.ParseFromString(
          ReadFile(is_apart ? apart : folder.launch_record(), kGiB).value_or("")) ||
      launch.format() != (folder.own == folder.root ? 1 : kAttemptFolderFormat) ||
      launch.assignment().attempt_id() != folder.attempt_id()) {
    return std::nullopt;
  }
  Migrate(launch);
  return launch;
}

// It is prepared again if it is still wanted. The log stays, since the coordinator has some of it.
void ClearUnlaunched(const AttemptFolder& folder) {
  SupervisorClient preparation = SupervisorClient::Adopt(folder.ForPreparation());
  preparation.KillAndWait();
  preparation.CleanUp();
  for (const fs::path& level : {folder.own, folder.root}) {
    for (const fs::path& path : ListFolder(level)) {
      if (!IsUnder(folder.log().native(), path.native())) RemoveAll(path);
    }
  }
}

void RecoverFolder(const fs::path& path, const Accounts& accounts,
                   std::vector<Launched>& launched) {
  const std::optional<UnixIds> ids = accounts.OwnerOf(path);
  std::vector<AttemptFolder> attempts;
  {
    const Impersonation owner(ids);
    const ScopedJail jail(ids ? nullptr : JailAround(path));
    attempts = AttemptsIn(path);
    const auto has_journal = [](const AttemptFolder& each) { return IsThere(each.journal()); };
    if (std::ranges::none_of(attempts, has_journal)) {
      std::ranges::for_each(attempts, ClearUnlaunched);
      return;
    }
    std::erase_if(attempts, std::not_fn(has_journal));
  }
  for (AttemptFolder& folder : attempts) {
    std::optional<LaunchRecord> launch = ReadRecord(folder, accounts);
    if (!launch) continue;
    if (!ids && !IsThere(RecordApart(folder.attempt_id(), accounts))) {
      folder = {accounts.Outside(folder.root), accounts.Outside(folder.own)};
    }
    launched.push_back({*std::move(launch), folder});
    return;
  }
  {
    const Impersonation owner(ids);
    const ScopedJail jail(ids ? nullptr : JailAround(path));
    SupervisorClient unknown = SupervisorClient::Adopt(attempts.front());
    unknown.KillAndWait();
    unknown.CleanUp();
  }
  KeepAsUnsaved(attempts.front(), accounts);
}

}  // namespace

absl::Status KeepLaunchRecord(const LaunchRecord& launch, const AttemptFolder& folder,
                              const Accounts& accounts) {
  const RevertToSelf agent;
  const fs::path path = accounts.runs_as_users() ? RecordApart(folder.attempt_id(), accounts)
                                                 : folder.launch_record();
  return WriteToFile(path, launch.SerializeAsString());
}

std::vector<Launched> FindLaunched(const Accounts& accounts) {
  ContinueSupervisorsUnder(accounts.AttemptsFolder());
  std::vector<Launched> launched;
  for (const fs::path& path : ListFolder(accounts.view() / "attempts")) {
    RecoverFolder(path, accounts, launched);
  }
  for (const fs::path& record : ListFolder(accounts.RecordsFolder())) {
    const auto is_its = [&](const Launched& each) {
      return each.folder.attempt_id() == record.filename();
    };
    if (std::ranges::none_of(launched, is_its) &&
        !IsThere(accounts.view() / "unsaved" / record.filename())) {
      RemoveAll(record);
    }
  }
  return launched;
}

bool WasLaunched(const fs::path& root, const Accounts& accounts) {
  const Impersonation owner(accounts.OwnerOf(root));
  return std::ranges::any_of(AttemptsIn(root),
                             [](const AttemptFolder& each) { return IsThere(each.journal()); });
}

AttemptFolder FolderOf(const std::string& attempt_id, const Accounts& accounts) {
  const fs::path attempts = accounts.view() / "attempts";
  return IsThere(attempts / attempt_id) ? AttemptFolder::At(attempts / attempt_id, attempt_id, 1)
                                        : AttemptFolder::In(attempts, attempt_id);
}

fs::path MoveAside(const AttemptFolder& folder, const Accounts& accounts) {
  fs::path aside = folder.root.parent_path() / absl::StrCat(kAsidePrefix, folder.attempt_id());
  // Whatever has kept it from being moved will keep the next attempt from finding it empty.
  if (::rename(folder.root.c_str(), aside.c_str()) != 0) accounts.Remove(folder.root);
  ::unlink(RecordApart(folder.attempt_id(), accounts).c_str());
  return aside;
}

void KeepAsUnsaved(const AttemptFolder& folder, const Accounts& accounts) {
  const fs::path from = accounts.Outside(folder.root);
  const fs::path kept = from.parent_path().parent_path() / "unsaved" / folder.attempt_id();
  MakeFolders(kept.parent_path(), 0700).IgnoreError();
  std::error_code error;
  fs::rename(from, kept, error);
  LOG(WARNING) << "the coordinator may lack some of the files in " << (error ? from : kept)
               << "; they are delivered once it can take them";
}

std::optional<Launched> ReadUnsaved(const fs::path& root, const Accounts& accounts) {
  const std::vector<AttemptFolder> attempts = [&] {
    const Impersonation owner(accounts.OwnerOf(root));
    return AttemptsIn(root);
  }();
  std::optional<LaunchRecord> launch =
      attempts.empty() ? std::nullopt : ReadRecord(attempts.front(), accounts);
  if (!launch) return std::nullopt;
  return Launched{*launch, attempts.front().With(launch->assignment().spec())};
}

void ForgetUnsaved(const AttemptFolder& folder, const Accounts& accounts) {
  ::unlink(RecordApart(folder.attempt_id(), accounts).c_str());
  const Impersonation owner(accounts.OwnerOf(folder.root));
  RemoveAll(folder.launch_record());
}

}  // namespace muster
