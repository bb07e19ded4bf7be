// The steps after an attempt's dismissal.
#include "agent/attempt/masking.h"
#include "agent/attempt/recovery.h"
#include "agent/attempt/steps/steps.h"

namespace muster::steps {
namespace {

constexpr int64_t kMostKeptEventBytes = 64 * kMiB;  // Of a job with secrets, under unsaved/.

bool IsStored(const AttemptState& attempt) {
  return !attempt.launch || (attempt.control.WasSaveAcknowledged() && !attempt.has_unsaved_files);
}

}  // namespace

void ScrubOwnFiles(const AttemptState& attempt) {
  if (IsStored(attempt)) return;
  const AttemptFolder& folder = attempt.folder;
  if (attempt.has_shipped_output) {
    RemoveAll(folder.log());
    RemoveAll(folder.events());
  }
  if (attempt.secrets.empty()) return;
  // The ranks write these themselves, past the supervisor's mask.
  const v1::NodeShare& share = attempt.launch->assignment().share();
  for (int i = 0; i < share.ranks(); ++i) RemoveAll(folder.error_file(share.first_rank() + i));
  const absl::StatusOr<std::string> events = ReadFile(folder.events(), kMostKeptEventBytes);
  RemoveAll(folder.events());
  if (!events.ok()) return;
  WriteToFile(folder.events(), MaskedEventLines(*events, attempt.secrets), O_EXCL).IgnoreError();
}

void DisposeOfFolder(AttemptState& attempt) {
  const Accounts& accounts = attempt.context.accounts;
  const AttemptFolder& folder = attempt.folder;
  std::shared_ptr<Handover> handover = std::move(attempt.handover);
  if (!IsStored(attempt)) {
    handover->files.clear();
    KeepAsUnsaved(folder, accounts);
    attempt.context.unsaved.Notify();
  } else if (attempt.has_folder) {
    const fs::path aside = MoveAside(folder, accounts);
    for (auto& [path, file] : handover->files) {
      // Whatever else it names is the user's own.
      const bool was_here = IsUnder(file.location.native(), folder.root.native());
      file.location = was_here ? aside / file.location.lexically_relative(folder.root) : "";
    }
    absl::Notification is_dropped;
    handover->keeps_files = {nullptr, [&](const void* /*nothing*/) { is_dropped.Notify(); }};
    handover->is_vacated.Notify();
    handover.reset();
    is_dropped.WaitForNotification();
    accounts.Remove(aside);
    return;
  }
  handover->is_vacated.Notify();
}

}  // namespace muster::steps
