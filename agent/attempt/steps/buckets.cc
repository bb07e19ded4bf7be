// The steps that read a job's inputs from buckets, and export its results to one.
#include "agent/attempt/secrets.h"
#include "agent/attempt/steps/steps.h"
#include "agent/buckets/download.h"
#include "agent/buckets/upload.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::steps {
namespace {

// Before the start, the job's devices stand idle meanwhile. After the end, they are free.
constexpr absl::Duration kPatienceAtStart = absl::Minutes(5);
constexpr absl::Duration kPatienceAtEnd = absl::Hours(1);

// Reports what takes the time. Where only the figures change, it does so once a second.
class BucketActivity {
 public:
  explicit BucketActivity(AttemptState& attempt) : attempt_(attempt) {}

  void operator()(std::string_view activity) {
    const std::string_view subject = activity.substr(0, activity.rfind(": "));
    if (attempt_.report.activity().starts_with(subject) && SteadyNow() < next_) return;
    next_ = SteadyNow() + absl::Seconds(1);
    attempt_.report.set_activity(activity);
    attempt_.Publish();
  }

 private:
  AttemptState& attempt_;
  absl::Time next_;
};

buckets::Session::Options SessionOptionsOf(AttemptState& attempt, const Environment& secrets) {
  const RevertToSelf agent;
  return {.settings = buckets::SettingsOf(attempt.control.assignment()->spec(), secrets,
                                          attempt.context.site.inherited),
          .ids = OwnerOf(attempt),
          .on_trouble = [&attempt](std::string_view why) {
            attempt.report.set_activity(absl::StrCat("trying its bucket again, since ", why));
            attempt.Publish();
            // So that the coordinator does not take the wait for a stalled upload.
            attempt.control.MakeTransferOptions().count(1).IgnoreError();
          }};
}

// Where a job that works in place has the files that its workdir links to.
fs::path InputsFolderOf(const AttemptFolder& folder) {
  return folder.root / job_folder::kControl / "inputs";
}

// Makes it an input on the node's own disk, which RestoreFolder links to.
absl::Status PlaceBesideWorkdir(Startup& start, v1::Input& input) {
  AttemptState& attempt = start.attempt;
  const fs::path folder = InputsFolderOf(attempt.folder);
  const fs::path link = attempt.folder.workdir() / input.path();
  std::error_code ignored;
  // A run that was killed has left its link.
  if (!fs::exists(link, ignored) &&
      fs::read_symlink(link, ignored)
          .native()
          .ends_with((fs::path(job_folder::kControl) / "inputs" / input.path()).native())) {
    RemoveAll(link);
  }
  if (fs::exists(fs::symlink_status(link, ignored))) {
    return absl::FailedPreconditionError(
        absl::StrCat("the input ", input.url(), " would appear as ", Quoted(input.path()),
                     " in the workdir, and collide with its own; rename that one"));
  }
  FileCache& cache = attempt.context.files;
  ASSIGN_OR_RETURN(const Tree tree, cache.LoadTree(input.tree(), attempt.transfer));
  RETURN_IF_ERROR(cache.PlaceInput(tree, folder, folder / input.path(), attempt.transfer, nullptr));
  input.set_source(folder / input.path());
  // So that a `setup` runs again for other content.
  input.set_url(absl::StrCat(input.url(), "#", input.tree()));
  input.clear_tree();
  return absl::OkStatus();
}

absl::Status FetchBucketInput(Startup& start, buckets::Session& session, v1::Input& input) {
  AttemptState& attempt = start.attempt;
  const buckets::DownloadRequest request = {
      .input = input,
      .owner = OwnerKeyOf(start.assignment),
      .cache = attempt.context.files,
      .hold = *start.bucket_content,
      .transfer = attempt.transfer,
      .announce = BucketActivity(attempt),
      .wait = [&] {
        start.Announce("waiting for another job that reads " + input.url());
        return start.Pause();
      }};
  const absl::StatusOr<std::string> tree = buckets::Download(session, request);
  RETURN_IF_ERROR(buckets::WithLead("cannot read the input " + input.url(), tree.status()));
  input.set_tree(*tree);
  return absl::OkStatus();
}

absl::Status UploadResults(AttemptState& attempt, const LocalFiles& at_hand) {
  const std::shared_ptr<const v1::Assignment> assignment = attempt.control.assignment();
  const TransferOptions transfers = attempt.control.MakeTransferOptions();
  const BucketUrl folder = ResultsUrlOf(assignment->spec(), assignment->job_id());
  BucketActivity announce(attempt);
  const std::string activity = "delivering its results to " + folder.ToString();
  announce(activity);
  // Afresh, since the owner may have renewed a token that has run out.
  ASSIGN_OR_RETURN(const v1::GetSuppliesResponse supplies,
                   GetExportSupplies(attempt.context.channel, transfers));
  const Environment secrets(supplies.secrets().begin(), supplies.secrets().end());
  for (const auto& [name, value] : secrets) attempt.secrets.push_back(value);
  ASSIGN_OR_RETURN(const Tree tree, attempt.transfer.LoadTree(supplies.results_tree()));
  const buckets::Results results = buckets::ResultsUnder(folder.Folder(), tree);

  buckets::Session::Options options = SessionOptionsOf(attempt, secrets);
  options.patience = kPatienceAtEnd;
  options.check = [&] {
    // An agent that only drains finishes the export first.
    const bool is_killed = attempt.control.WantedStop() == v1::STOP_MODE_KILL;
    return is_killed ? absl::CancelledError("its node was shut down") : transfers.count(0);
  };
  ASSIGN_OR_RETURN(const auto session, buckets::Session::Start(std::move(options)));
  int64_t counted_bytes = 0;
  const auto on_progress = [&](int64_t done, int64_t total) {
    transfers.count(std::max<int64_t>(done - std::exchange(counted_bytes, done), 1)).IgnoreError();
    announce(absl::StrCat(activity, ": ", FormatBytes(done), " of ", FormatBytes(total)));
  };
  RETURN_IF_ERROR(
      buckets::Upload(*session, {folder.bucket, results.objects, at_hand, attempt.transfer,
                                 attempt.folder.own / "export", on_progress}));
  const auto some = [](const std::vector<std::string>& paths) {
    return absl::StrCat(Quoted(paths.front()),
                        paths.size() > 1 ? absl::StrCat(" and ", paths.size() - 1, " more") : "");
  };
  if (!results.dropped_links.empty()) {
    attempt.report.add_warnings(absl::StrCat("the link ", some(results.dropped_links),
                                             " could not be copied to the bucket"));
  }
  if (results.unfit.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("all are there but ", some(results.unfit),
                   ", since a key must be UTF-8 of up to 1024 bytes"));
}

}  // namespace

absl::Status OpenBuckets(Startup& start) {
  AttemptState& attempt = start.attempt;
  if (!HasBucketInputs(start.spec()) && !start.assignment.checks_outputs_to()) {
    return absl::OkStatus();
  }
  buckets::Session::Options options = SessionOptionsOf(attempt, start.inputs.secrets);
  options.patience = kPatienceAtStart;
  options.check = [&] { return attempt.control.CheckNotStopped(); };
  ASSIGN_OR_RETURN(const auto session, buckets::Session::Start(std::move(options)));
  if (start.assignment.checks_outputs_to()) {
    const BucketUrl folder = ResultsUrlOf(start.spec(), start.assignment.job_id());
    RETURN_IF_ERROR(buckets::WithLead("cannot write to " + start.spec().outputs_to(),
                                      buckets::CheckCanWrite(*session, folder)));
  }
  start.bucket_content = std::make_unique<BlobCache::Hold>(attempt.context.files.blobs());
  std::vector<uint64_t> versions;
  for (v1::Input& input : *start.assignment.mutable_spec()->mutable_inputs()) {
    if (input.url().empty()) continue;
    RETURN_IF_ERROR(FetchBucketInput(start, *session, input));
    versions.push_back(std::stoull(input.tree().substr(0, 16), nullptr, 16));
    if (!attempt.folder.in_place.empty()) RETURN_IF_ERROR(PlaceBesideWorkdir(start, input));
  }
  attempt.report.mutable_input_versions()->Assign(versions.begin(), versions.end());
  return absl::OkStatus();
}

void UnlinkBucketInputs(const AttemptState& attempt) {
  if (attempt.folder.in_place.empty()) return;
  const std::shared_ptr<const v1::Assignment> assignment = attempt.control.assignment();
  for (const v1::Input& input : assignment->spec().inputs()) {
    const fs::path link = attempt.folder.in_place / input.path();
    std::error_code ignored;
    if (fs::read_symlink(link, ignored) == InputsFolderOf(attempt.folder) / input.path())
      RemoveAll(link);
  }
}

void ExportResults(Execution& run) {
  AttemptState& attempt = run.attempt;
  if (!attempt.control.assignment()->exports_results() || attempt.report.has_export_report())
    return;
  absl::Status status = UploadResults(attempt, run.snapshots.last()->files);
  // The coordinator's copy is as the job left it.
  if (absl::IsDataLoss(status)) status = UploadResults(attempt, {});
  attempt.report.clear_activity();
  // An empty error would mean success.
  const std::string why =
      status.message().empty() ? status.ToString() : Printable(status.message());
  attempt.report.mutable_export_report()->set_error(status.ok() ? "" : why);
  attempt.Publish();
}

}  // namespace muster::steps
