// The steps that give a job its image, its setup and its Python.
#include <fcntl.h>

#include "absl/strings/str_join.h"
#include "agent/attempt/steps/steps.h"
#include "agent/environment/container/access.h"
#include "agent/environment/python/inspect.h"
#include "agent/environment/python/scripts.h"
#include "agent/environment/setup.h"
#include "agent/hook/hook.h"
#include "common/jobs/launch.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::steps {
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

// Under a supervisor, so that its output is in the job's log and it can be ended like a rank.
absl::Status RunBeforeRanks(Startup& start, std::string_view what, std::vector<std::string> command,
                            const fs::path& workdir, std::string script = "",
                            std::vector<Fd> locks = {}) {
  const AttemptFolder folder = start.attempt.folder.ForPreparation();
  RETURN_IF_ERROR(MakeFolders(folder.own));  // Fails if an earlier command has left a link there.
  for (const fs::path& path : {folder.control(), folder.journal(), folder.exec_socket()})
    RemoveAll(path);
  supervisor::Plan plan =
      PlanPreparation(start.assignment, start.site, start.attempt.folder, start.inputs, workdir);
  plan.command = std::move(command);
  plan.script = std::move(script);
  ASSIGN_OR_RETURN(SupervisorClient client,
                   SupervisorClient::Start(folder, std::move(plan), std::move(locks)));
  absl::Status waited;
  for (; waited.ok() && !client.HasExited(); client.Enforce()) waited = start.Pause(client.fd());
  if (!waited.ok()) client.KillAndWait();
  client.CleanUp();
  RETURN_IF_ERROR(waited);

  const supervisor::Journal& journal = client.ReadJournal();
  if (journal.shut_down) return absl::UnavailableError(absl::StrCat("a shutdown ended ", what));
  if (journal.done && !journal.failure && !journal.signalled) return absl::OkStatus();
  const std::string how =
      journal.failure ? absl::StrCat("exited with code ", journal.failure->code) : "was killed";
  return absl::AbortedError(
      absl::StrCat(what, start.spec().image().empty() ? " " : ", or its container, ", how,
                   "; its output is in the job's log"));
}

// What the setup's result rests on, besides the script and its files.
std::string BasisOfSetup(const Startup& start) {
  const v1::JobSpec& spec = start.spec();
  std::string basis = absl::StrJoin(
      {spec.image(), spec.python_env(), VendorOf(start.assignment, start.site)}, "\n");
  for (const std::string& id : spec.after()) {
    if (spec.setup().find("MUSTER_AFTER_DIR") != std::string::npos) basis += id;
  }
  if (!spec.image().empty()) return basis + start.image_id;
  const fs::path own = PythonFolder(spec, start.site, "/");
  const fs::path python =
      own.empty() ? FindPythonOnPath(start.site.inherited).value_or("") : own / "python";
  return absl::StrCat(basis, python.native(), StampOf(python).modified_nanos);
}

// A link that is found again under another name would be open to writes.
absl::Status CheckLinksStay(const FileCache::Links& links) {
  for (const auto& [path, inode, source] : links) {
    std::error_code ignored;
    if (StampOf(path).inode == inode && fs::canonical(path, ignored) == path) continue;
    return absl::FailedPreconditionError(absl::StrCat("`setup` moved the input ", Printable(path),
                                                      "; leave it in its place, and link to it"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RefreshImage(Startup& start) {
  const std::string& image = start.spec().image();
  // Apptainer asks the registry by itself.
  if (image.empty() || start.site.containers.kind == RuntimeKind::kApptainer ||
      !HasMovingTag(image) || !CheckIsInRegistry(image).ok()) {
    return absl::OkStatus();
  }
  start.Announce("pulling its image");
  ASSIGN_OR_RETURN(const PulledImage pulled, PullImage(start.site.containers, image, [&] {
                     return start.attempt.control.CheckNotStopped();
                   }));
  start.image_id = pulled.id;
  if (pulled.is_stale) {
    start.attempt.warnings.push_back(
        absl::StrCat("the node could not pull ", Printable(image),
                     ", and runs the copy that it has, which may be old"));
  }
  return absl::OkStatus();
}

absl::Status RunSetup(Startup& start) {
  const v1::JobSpec& spec = start.spec();
  if (spec.setup().empty()) return absl::OkStatus();
  const AttemptState& attempt = start.attempt;
  SetupRequest request = {.assignment = start.assignment,
                          .cache_folder = start.site.cache_folder,
                          .workdir = attempt.folder.workdir(),
                          .basis = BasisOfSetup(start),
                          .variables = start.inputs.secrets};
  request.variables.insert(spec.env().begin(), spec.env().end());
  request.variables["MUSTER_PRECISION"] = start.assignment.precision();
  const size_t own_links = start.inputs.links.size();
  request.fill = [&](const fs::path& workdir) {
    return FillWorkdir(spec, workdir, attempt.transfer, attempt.context.files, absl::Now(),
                       start.LinksOrNull())
        .status();
  };
  request.run = [&](const Setup& setup, const fs::path& workdir) -> absl::Status {
    start.Announce("running its setup");
    start.inputs.setup_folder = setup.folder;
    std::vector<Fd> locks;
    locks.emplace_back(::fcntl(setup.lock.get(), F_DUPFD_CLOEXEC, 0));
    // A `python_env` that is not there yet is the script's to make.
    RETURN_IF_ERROR(RunBeforeRanks(start, "`setup`",
                                   {"/bin/sh", "-c", kRunSetup, "sh", std::string(kLayerScript),
                                    PythonFolder(spec, start.site, workdir)},
                                   workdir, spec.setup(), std::move(locks)));
    RETURN_IF_ERROR(CheckLinksStay(start.inputs.links));
    start.inputs.links.resize(own_links);  // Those in the setup's workdir are deleted now.
    return absl::OkStatus();
  };
  request.wait = [&] {
    start.Announce("waiting for another job that runs the same setup");
    return start.Pause();
  };
  ASSIGN_OR_RETURN(Setup setup, EnsureSetup(request));
  start.inputs.setup_folder = setup.folder;
  start.held.locks.push_back(std::move(setup.lock));
  StampAsGiven(setup.made, attempt.folder.workdir(), start.filled.launch);
  return absl::OkStatus();
}

absl::Status PreparePython(Startup& start) {
  const v1::JobSpec& spec = start.spec();
  const AttemptFolder& folder = start.attempt.folder;
  // Or the ranks would silently get the node's.
  if (const fs::path named = PythonFolder(spec, start.site, folder.workdir());
      NamesPythonByPath(spec) && spec.image().empty() && !FindPythonOnPath({{"PATH", named}})) {
    return absl::NotFoundError(absl::StrCat(
        "`python_env` must be an environment or its interpreter, but there is no python in ",
        Printable(named.native())));
  }
  if (start.assignment.wants_python()) {
    start.Announce("checking its Python");
    const fs::path listing = folder.own / "python.txt";
    RETURN_IF_ERROR(RunBeforeRanks(
        start, "the check of `requires`",
        {"/bin/sh", "-c", kListPython, "sh", absl::StrCat(kScriptPrelude, kListingScript), listing},
        folder.workdir()));
    start.python = ReadPythonListing(listing);
  }
  if (spec.has_trainer()) return absl::OkStatus();
  const std::optional<Sandbox>& sandbox = start.site.sandbox;
  ASSIGN_OR_RETURN(start.inputs.hook_folder,
                   InstallHook(sandbox ? sandbox->owners_folder : start.site.cache_folder));
  return absl::OkStatus();
}

}  // namespace muster::steps
