#include "agent/attempt/preparation.h"

#include <fcntl.h>

#include "agent/attempt/supervised.h"
#include "agent/environment/accounts/reach.h"
#include "agent/environment/container_access.h"
#include "agent/environment/image_pull.h"
#include "agent/environment/python/inspect.h"
#include "agent/environment/python/scripts.h"
#include "agent/environment/setup.h"
#include "agent/hook/hook.h"
#include "common/files/file_kinds.h"
#include "common/jobs/launch.h"
#include "common/os/impersonation.h"
#include "common/os/signals.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Both are shell scripts, so that they find the Python that the ranks will, in a container too.
constexpr char kRunSetup[] = R"sh(
python=$(command -v python || command -v python3) || python=
if [ -n "$python" ] && { [ -z "$2" ] || [ -e "$2" ]; }; then
  "$python" -c "$1" "$MUSTER_SETUP_DIR" || exit
  export VIRTUAL_ENV="$MUSTER_SETUP_DIR"
fi
shift 2
exec "$@"
)sh";
constexpr char kListPython[] = R"sh(
{ "$(command -v python || command -v python3 || echo python)" -c "$1"; } >"$2" 2>&1 || true
)sh";

class Preparer {
 public:
  explicit Preparer(const Preparation& preparation)
      : job_(preparation), spec_(preparation.assignment.spec()) {}

  absl::StatusOr<Prepared> Run() {
    if (job_.site.account) RETURN_IF_ERROR(CheckAccountReaches(job_.site.account->name));
    const std::optional<Sandbox>& sandbox = job_.site.sandbox;
    if (sandbox) RETURN_IF_ERROR(CheckNothingIsHidden(*sandbox, spec_));
    for (const std::string& path : PathsNeededBy(spec_)) {
      if (!MayAccess(path, F_OK)) {
        return absl::UnavailableError(absl::StrCat("the node no longer has ", Printable(path)));
      }
    }
    if (job_.site.account && !spec_.image().empty() && job_.site.containers.runs_as_agent()) {
      RETURN_IF_ERROR(PinContainer(*job_.site.account));
    }
    v1::GetSuppliesResponse given;
    if (!spec_.secrets().empty() || !spec_.after().empty()) {
      ASSIGN_OR_RETURN(given, job_.get_supplies());
      ready_.supplies.secrets.insert(given.secrets().begin(), given.secrets().end());
      ready_.supplies.sealing_key = given.sealing_key();
    }
    if (!spec_.inputs().empty() || !spec_.after().empty()) job_.announce("getting its data");
    ASSIGN_OR_RETURN(ready_.folder, FillJobFolder(job_.assignment, job_.folder, job_.transfer,
                                                  job_.cache, job_.left_behind, LinksOrNull()));
    ready_.supplies.checkpoint = ready_.folder.checkpoint;
    ready_.supplies.has_earlier_work = HasEarlierWork();
    for (const auto& [name, digest] : given.after_trees()) {
      ASSIGN_OR_RETURN(const Tree files, job_.transfer.LoadTree(digest));
      const fs::path place = name == "." ? job_.folder.after() : job_.folder.after() / name;
      RETURN_IF_ERROR(job_.cache.PlaceInput(files, place, place, job_.transfer, LinksOrNull()));
    }
    if (!spec_.image().empty()) RETURN_IF_ERROR(RefreshImage());
    if (!spec_.setup().empty()) RETURN_IF_ERROR(SetUp());
    RETURN_IF_ERROR(CheckPythonIsThere());
    if (job_.assignment.wants_python()) RETURN_IF_ERROR(ListPython());
    if (!spec_.has_trainer()) {
      ASSIGN_OR_RETURN(ready_.supplies.hook_folder,
                       InstallHook(sandbox ? sandbox->owners_folder : job_.site.cache_folder));
    }
    job_.cache.GiveWay(spec_.resources().disk_bytes() * job_.assignment.share().ranks());
    return std::move(ready_);
  }

 private:
  // Null if the job could write to a hard link.
  FileCache::Links* LinksOrNull() {
    const bool can =
        job_.site.sandbox && job_.site.sandbox->protects_links() && spec_.image().empty();
    return can ? &ready_.supplies.links : nullptr;
  }

  // A link that is found again under another name would be open to writes.
  absl::Status CheckLinksStay() const {
    for (const auto& [path, inode] : ready_.supplies.links) {
      std::error_code ignored;
      if (StampOf(path).inode == inode && fs::canonical(path, ignored) == path) continue;
      return absl::FailedPreconditionError(absl::StrCat("`setup` moved the input ", Printable(path),
                                                        "; leave it in its place, and link to it"));
    }
    return absl::OkStatus();
  }

  // The same on every node.
  bool HasEarlierWork() const {
    const bool is_again = job_.assignment.attempt() - job_.assignment.requeued_attempts() > 1 ||
                          !spec_.resume_from().empty();
    if (!job_.folder.in_place.empty() || job_.folder.checkpoints_stay()) return is_again;
    return std::ranges::any_of(ready_.folder.launch.restored(), [](const v1::FileEntry& entry) {
      return entry.has_digest() && MayHoldProgress(entry.path());
    });
  }

  // Before anything takes time, and with the folder that is in the way.
  absl::Status CheckAccountReaches(const std::string& account) const {
    for (const std::string& path : PathsNeededBy(spec_)) {
      RETURN_IF_ERROR(CheckReach(account, "what the job needs", path, F_OK));
    }
    if (!job_.folder.in_place.empty()) {
      RETURN_IF_ERROR(CheckReach(account, "the workdir", job_.folder.in_place, X_OK));
    }
    if (spec_.has_trainer()) return CheckReach(account, "the trainer", job_.site.trainer, X_OK);
    if (!spec_.image().empty()) {
      if (job_.site.containers.runs_as_agent()) return absl::OkStatus();
      RETURN_IF_ERROR(CheckReach(account, "apptainer", job_.site.containers.program, X_OK));
      return CheckReach(account, "the supervisor", job_.site.supervisor, X_OK);
    }
    const fs::path python = PythonFolder(spec_, job_.site, job_.folder.workdir());
    return python.empty() ? absl::OkStatus()
                          : CheckReach(account, "the Python", python / "python", X_OK);
  }

  absl::Status PinContainer(const Account& account) {
    RETURN_IF_ERROR(CheckIsInRegistry(spec_.image()));
    if (job_.folder.checkpoints_stay()) RETURN_IF_ERROR(MakeFolders(job_.folder.checkpoints()));
    // The second has the setups and the hook.
    std::vector<Container::Mount> mounts = {{job_.folder.root}, {account.folder}};
    std::ranges::copy(MountsOf(spec_), std::back_inserter(mounts));
    ASSIGN_OR_RETURN(ready_.supplies.pinned_mounts, PinMounts(mounts, job_.accounts));
    return absl::OkStatus();
  }

  // Apptainer asks the registry by itself.
  absl::Status RefreshImage() {
    if (job_.site.containers.kind == "apptainer" || !HasMovingTag(spec_.image()) ||
        !CheckIsInRegistry(spec_.image()).ok()) {
      return absl::OkStatus();
    }
    job_.announce("pulling its image");
    ASSIGN_OR_RETURN(const PulledImage pulled,
                     PullImage(job_.site.containers, spec_.image(), [&] { return job_.wait(-1); }));
    image_id_ = pulled.id;
    if (pulled.is_stale) {
      ready_.folder.warnings.push_back(
          absl::StrCat("the node could not pull ", Printable(spec_.image()),
                       ", and runs the copy that it has, which may be old"));
    }
    return absl::OkStatus();
  }

  // Under a supervisor, so that its output is in the job's log and it can be ended like a rank.
  absl::Status RunStep(std::string_view what, std::vector<std::string> command,
                       const fs::path& workdir, std::string script = "",
                       std::vector<Fd> locks = {}) {
    const AttemptFolder folder = job_.folder.ForStep();
    RETURN_IF_ERROR(MakeFolders(folder.own));  // Fails if an earlier step has left a link there.
    for (const fs::path& path : {folder.control(), folder.journal(), folder.exec_socket()})
      RemoveAll(path);
    supervisor::Plan plan =
        PlanStep(job_.assignment, job_.site, job_.folder, ready_.supplies, workdir);
    plan.command = std::move(command);
    plan.script = std::move(script);
    ASSIGN_OR_RETURN(Supervised step, Supervised::Start(folder, std::move(plan), std::move(locks)));
    absl::Status waited;
    for (; waited.ok() && !step.HasExited(); step.Enforce()) waited = job_.wait(step.fd());
    if (!waited.ok()) step.KillAndWait();
    step.CleanUp();
    RETURN_IF_ERROR(waited);
    const supervisor::Journal journal = step.ReadJournal();
    if (journal.shut_down) return absl::UnavailableError(absl::StrCat("a shutdown ended ", what));
    if (journal.done && !journal.failure && !journal.signalled) return absl::OkStatus();
    const std::string how =
        journal.failure ? absl::StrCat("exited with code ", journal.failure->code) : "was killed";
    return absl::AbortedError(absl::StrCat(what,
                                           spec_.image().empty() ? " " : ", or its container, ",
                                           how, "; its output is in the job's log"));
  }

  // What the setup's result rests on, besides the script and its files.
  std::string Basis() const {
    std::string basis = absl::StrJoin(
        {spec_.image(), spec_.python_env(), VendorOf(job_.assignment, job_.site)}, "\n");
    for (const std::string& id : spec_.after()) {
      if (spec_.setup().find("MUSTER_AFTER_DIR") != std::string::npos) basis += id;
    }
    if (!spec_.image().empty()) return basis + image_id_;
    const fs::path own = PythonFolder(spec_, job_.site, "/");
    const fs::path python =
        own.empty() ? FindPythonOnPath(job_.site.inherited).value_or("") : own / "python";
    return absl::StrCat(basis, python.native(), StampOf(python).modified_nanos);
  }

  absl::Status SetUp() {
    SetupRequest request = {.assignment = job_.assignment,
                            .cache_folder = job_.site.cache_folder,
                            .workdir = job_.folder.workdir(),
                            .basis = Basis(),
                            .variables = ready_.supplies.secrets};
    request.variables.insert(spec_.env().begin(), spec_.env().end());
    request.variables["MUSTER_PRECISION"] = job_.assignment.precision();
    const size_t own_links = ready_.supplies.links.size();
    request.fill = [&](const fs::path& workdir) {
      return FillWorkdir(spec_, workdir, job_.transfer, job_.cache, absl::Now(), LinksOrNull())
          .status();
    };
    request.run = [&](const Setup& setup, const fs::path& workdir) -> absl::Status {
      job_.announce("running its setup");
      ready_.supplies.setup_folder = setup.folder;
      std::vector<Fd> locks;
      locks.emplace_back(::fcntl(setup.lock.get(), F_DUPFD_CLOEXEC, 0));
      // A `python_env` that is not there yet is the script's to make.
      RETURN_IF_ERROR(RunStep("`setup`",
                              {"/bin/sh", "-c", kRunSetup, "sh", std::string(kLayerScript),
                               PythonFolder(spec_, job_.site, workdir)},
                              workdir, spec_.setup(), std::move(locks)));
      RETURN_IF_ERROR(CheckLinksStay());
      ready_.supplies.links.resize(own_links);  // Those in the setup's workdir are deleted now.
      return absl::OkStatus();
    };
    request.wait = [&] {
      job_.announce("waiting for another job that runs the same setup");
      return job_.wait(-1);
    };
    ASSIGN_OR_RETURN(Setup setup, EnsureSetup(request));
    ready_.supplies.setup_folder = setup.folder;
    ready_.locks.push_back(std::move(setup.lock));
    StampAsGiven(setup.made, job_.folder.workdir(), ready_.folder.launch);
    return absl::OkStatus();
  }

  // Or the ranks would silently get the node's.
  absl::Status CheckPythonIsThere() const {
    if (!NamesPythonByPath(spec_) || !spec_.image().empty()) return absl::OkStatus();
    const fs::path folder = PythonFolder(spec_, job_.site, job_.folder.workdir());
    if (FindPythonOnPath({{"PATH", folder}})) return absl::OkStatus();
    return absl::NotFoundError(absl::StrCat(
        "`python_env` must be an environment or its interpreter, but there is no python in ",
        Printable(folder.native())));
  }

  absl::Status ListPython() {
    job_.announce("checking its Python");
    const fs::path listing = job_.folder.own / "python.txt";
    RETURN_IF_ERROR(RunStep(
        "the check of `requires`",
        {"/bin/sh", "-c", kListPython, "sh", absl::StrCat(kScriptPrelude, kListingScript), listing},
        job_.folder.workdir()));
    ready_.python = ReadPythonListing(listing);
    return absl::OkStatus();
  }

  const Preparation& job_;
  const v1::JobSpec& spec_;
  Prepared ready_;
  std::string image_id_;  // For a tag that moves.
};

}  // namespace

absl::StatusOr<Prepared> Prepare(const Preparation& preparation) {
  return Preparer(preparation).Run();
}

}  // namespace muster
