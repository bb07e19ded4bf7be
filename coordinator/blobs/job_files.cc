#include "coordinator/blobs/job_files.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/file_kinds.h"
#include "common/files/snapshot.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/words.h"

namespace muster {
namespace {

bool IsUnderAny(std::string_view path, const std::vector<std::string>& folders) {
  return std::ranges::any_of(folders, [&](const std::string& top) { return IsUnder(path, top); });
}

// Takes the entries under `folder` out of `tree`, and returns them by their paths from there.
Tree TakeOut(Tree& tree, std::string_view folder) {
  Tree inside;
  for (auto& [path, entry] : Subtree(tree, folder)) {
    if (path == folder) continue;
    entry.set_path(path.substr(folder.size() + 1));
    inside.emplace(entry.path(), entry);
  }
  EraseUnder(tree, folder);
  return inside;
}

// Only a snapshot has entries for what is deleted, and for folders that hold something.
void DropBookkeeping(Tree& tree) {
  std::erase_if(tree, [](const auto& item) { return item.second.deleted(); });
  for (auto entry = tree.begin(); entry != tree.end();) {
    const auto child = entry->second.folder() ? tree.lower_bound(entry->first + "/") : tree.end();
    const bool holds_something = child != tree.end() && IsUnder(child->first, entry->first);
    entry = holds_something ? tree.erase(entry) : std::next(entry);
  }
}

// Where a path of the job's folder is once that is laid out, unless another is in its way.
std::optional<fs::path> PlaceOf(const fs::path& path) {
  const std::string top = path.empty() ? "." : *path.begin();
  if (top == job_folder::kWorkdir || top == job_folder::kOutput)
    return path.lexically_relative(top);
  if (top == job_folder::kCheckpoints || top == job_folder::kAutosave) return path;
  if (top == job_folder::kScratch || top == job_folder::kAfter || top.starts_with('.'))
    return std::nullopt;
  return "parent" / path;
}

// Has each link lead to its target's new place, or drops it.
void Relink(Tree& folder) {
  for (auto item = folder.begin(); item != folder.end();) {
    v1::FileEntry& entry = item->second;
    const fs::path path = item->first;
    bool is_kept = true;
    if (entry.has_link_target() && !IsUnder(item->first, job_folder::kNodes)) {
      const auto from = PlaceOf(path);
      const auto to = PlaceOf((path.parent_path() / entry.link_target()).lexically_normal());
      is_kept = from && to && from != to;
      if (is_kept) entry.set_link_target(to->lexically_relative(from->parent_path()).native());
    }
    item = is_kept ? std::next(item) : folder.erase(item);
  }
}

// `depth` counts the folders, such as nodes/NAME, that this one lies in.
Tree LaidOut(Tree folder, int depth = 0) {
  Tree shown = TakeOut(folder, job_folder::kOutput);
  AddKeepingBoth(shown, TakeOut(folder, job_folder::kWorkdir), "workdir");
  const auto add_under = [&](std::string_view name, const Tree& part) {
    AddKeepingBoth(shown, MovedUnder(std::string(name), part), "muster");
  };
  add_under(job_folder::kCheckpoints, TakeOut(folder, job_folder::kCheckpoints));
  Tree saves = TakeOut(folder, job_folder::kAutosave);
  std::erase_if(saves, [](const auto& item) { return item.first.ends_with("/record.jsonl"); });
  add_under(job_folder::kAutosave, saves);
  if (depth < 2) {
    add_under(job_folder::kUnfinished,
              LaidOut(TakeOut(folder, job_folder::kUnfinished), depth + 1));
    for (Tree nodes = TakeOut(folder, job_folder::kNodes); !nodes.empty();) {
      const std::string& first = nodes.begin()->first;
      const std::string node = first.substr(0, first.find('/'));
      const std::string place = absl::StrCat(job_folder::kNodes, "/", node);
      if (node == first)
        AddKeepingBoth(shown, MovedUnder(std::string(job_folder::kNodes), {*nodes.begin()}),
                       "muster");
      add_under(place, LaidOut(TakeOut(nodes, node), depth + 1));
    }
  }
  add_under("parent", folder);
  return shown;
}

// Its files are the same results before, during and after an export, even one that fails.
bool HasSucceeded(const JobRecord& job) {
  return job.state() == records::JOB_STATE_SUCCEEDED ||
         (!job.attempts().empty() && LastAttempt(job).has_export_record());
}

class Viewer {
 public:
  Viewer(const JobRecord& job, bool all, const BlobStore& blobs)
      : job_(job),
        all_(all),
        blobs_(blobs),
        reader_(job.spec(), [&](const std::string& digest) { return blobs.LoadTree(digest); }) {}

  // Nothing if the attempt has no snapshot.
  absl::StatusOr<std::optional<Tree>> Load(const AttemptRecord& attempt) const {
    std::vector<std::string> trees;
    std::vector<std::string> nodes;
    for (int i = 0; i < attempt.parts_size(); ++i) {
      if (attempt.parts(i).folder_tree().empty()) continue;
      trees.push_back(attempt.parts(i).folder_tree());
      nodes.push_back(NodeOf(attempt, i));
    }
    if (trees.empty()) return std::nullopt;
    return reader_.Load(trees, nodes);
  }

  absl::StatusOr<Tree> LoadInherited() const {
    const v1::SavedCheckpoints& saved = job_.checkpoints();
    return reader_.Load({saved.folder_trees().begin(), saved.folder_trees().end()},
                        {saved.folder_nodes().begin(), saved.folder_nodes().end()});
  }

  // A job may write to a checkpoint's path again without announcing it. If the job then succeeds,
  // that is its result; else it may be torn, and is set beside the committed one.
  absl::Status PutCommittedBack(Tree& folder) const {
    const bool has_succeeded = HasSucceeded(job_);
    const std::string home = job_folder::CheckpointsOf(job_.spec());
    std::set<std::string> seen;
    for (const v1::Checkpoint& checkpoint : job_.checkpoints().committed() | std::views::reverse) {
      const std::string location = job_folder::LocationOf(checkpoint, job_.spec());
      // Release 0.1.0 took no snapshots, so only these trees may have its checkpoints.
      const bool has_snapshot = !checkpoint.location().empty();
      if (has_snapshot && (has_succeeded || !seen.empty())) break;
      Tree left = Subtree(folder, location);
      if (!seen.insert(location).second || location.starts_with('/')) continue;
      if (has_succeeded && !left.empty()) continue;
      ASSIGN_OR_RETURN(Tree committed, reader_.Load(checkpoint));
      DropBookkeeping(committed);
      std::erase_if(left, [&](const auto& item) {
        const auto kept = committed.find(item.first);
        return item.second.inherited() || item.second.folder() ||
               (kept != committed.end() && kept->second.digest() == item.second.digest());
      });
      EraseUnder(folder, location);
      AddKeepingBoth(folder, committed, "muster");
      const std::string base =
          IsUnder(location, home) ? home : location.substr(0, location.find('/'));
      AddKeepingBoth(folder, MovedUnder(base + "/uncommitted", TakeOut(left, base)), "muster");
    }
    return absl::OkStatus();
  }

  // What the job names comes back whole, also where it is still as it was submitted.
  absl::Status AddSubmitted(Tree& folder) const {
    const v1::JobSpec& spec = job_.spec();
    if (spec.workdir().tree().empty() ||
        (spec.outputs().empty() && spec.checkpoint_dir().empty())) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Tree code, blobs_.LoadTree(spec.workdir().tree()));
    const std::vector<std::string> named = Named();
    for (const auto& [path, entry] : MovedUnder(std::string(job_folder::kWorkdir), code)) {
      bool is_as_submitted = IsUnderAny(path, named) && !folder.contains(path);
      for (auto above = ParentOf(path); is_as_submitted && !above.empty();
           above = ParentOf(above)) {
        is_as_submitted = !folder.contains(above) || folder.find(above)->second.folder();
      }
      if (is_as_submitted) folder.emplace(path, entry);
    }
    return absl::OkStatus();
  }

  Tree Show(Tree folder) const {
    if (!all_ && HasSucceeded(job_)) {
      EraseUnder(folder, job_folder::kAutosave);
    }
    if (!all_ && !job_.spec().outputs().empty()) Select(folder);
    Relink(folder);
    Tree shown = LaidOut(std::move(folder));
    std::erase_if(shown, [](const auto& item) {
      return item.second.has_link_target() && !IsSafeLink(item.first, item.second.link_target());
    });
    return shown;
  }

  // Release 0.1.0 stored them apart from the checkpoint folder.
  absl::StatusOr<Tree> LoadOldOutputs(const AttemptRecord& attempt) const {
    Tree outputs;
    for (int i = 0; i < attempt.parts_size(); ++i) {
      if (attempt.parts(i).output_tree().empty()) continue;
      ASSIGN_OR_RETURN(const Tree part, blobs_.LoadTree(attempt.parts(i).output_tree()));
      AddKeepingBoth(outputs, part, "nodes/" + NodeOf(attempt, i));
    }
    return outputs;
  }

 private:
  std::vector<std::string> Named() const {
    std::vector<std::string> named = {
        job_folder::CheckpointsOf(job_.spec()), std::string(job_folder::kOutput),
        std::string(job_folder::kAutosave), std::string(job_folder::kCheckpoints)};
    for (const std::string& path : job_.spec().outputs())
      named.push_back(job_folder::InWorkdir(path));
    return named;
  }

  // If one of the `outputs` is missing, the results have another name, and so everything stays.
  void Select(Tree& folder) const {
    for (const std::string& output : job_.spec().outputs()) {
      const Tree files = Subtree(folder, job_folder::InWorkdir(output));
      if (files.empty() || (files.size() == 1 && files.begin()->second.folder())) return;
    }
    const std::vector<std::string> named = Named();
    std::erase_if(folder, [&](const auto& item) {
      std::string_view path = item.first;
      absl::ConsumePrefix(&path, absl::StrCat(job_folder::kUnfinished, "/"));
      if (absl::ConsumePrefix(&path, absl::StrCat(job_folder::kNodes, "/"))) {
        path.remove_prefix(path.find('/') + 1);
      }
      return !IsUnderAny(path, named);
    });
  }

  const JobRecord& job_;
  const bool all_;
  const BlobStore& blobs_;
  const SnapshotReader reader_;
};

}  // namespace

absl::StatusOr<Tree> FilesOf(const JobRecord& job, FileChoice choice, const BlobStore& blobs) {
  if (choice.attempt < 0 || choice.attempt > job.attempts_size()) {
    return ApiError(v1::ERROR_REASON_ATTEMPT_NOT_FOUND,
                    absl::StrCat("job ", job.id(), " has no attempt ", choice.attempt,
                                 "; it has had ", Count(job.attempts_size(), "attempt")));
  }
  Tree files;
  if (job.collected()) return files;
  const Viewer viewer(job, choice.all, blobs);
  bool has_newest = false;
  const auto add = [&](Tree folder, const std::string& spare) -> absl::Status {
    if (!folder.empty()) RETURN_IF_ERROR(viewer.AddSubmitted(folder));
    DropBookkeeping(folder);
    if (!std::exchange(has_newest, true) && choice.attempt == 0) {
      RETURN_IF_ERROR(viewer.PutCommittedBack(folder));
    }
    AddKeepingBoth(files, viewer.Show(std::move(folder)), spare);
    return absl::OkStatus();
  };
  for (int number = job.attempts_size(); number > 0; --number) {
    if (choice.attempt != 0 && choice.attempt != number) continue;
    const AttemptRecord& attempt = job.attempts(number - 1);
    const std::string spare = absl::StrCat("attempts/", number);
    ASSIGN_OR_RETURN(const Tree outputs, viewer.LoadOldOutputs(attempt));
    AddKeepingBoth(files, outputs, spare);
    // The next attempt did not start with what a requeued one had left.
    const bool was_dropped = attempt.outcome() == records::OUTCOME_REQUEUED && choice.attempt == 0;
    if (was_dropped || (has_newest && !job.spec().fresh_workdir())) continue;
    ASSIGN_OR_RETURN(std::optional<Tree> folder, viewer.Load(attempt));
    if (folder) RETURN_IF_ERROR(add(*std::move(folder), has_newest ? spare : "muster"));
  }
  if (!has_newest && choice.attempt == 0) {
    ASSIGN_OR_RETURN(Tree folder, viewer.LoadInherited());
    RETURN_IF_ERROR(add(std::move(folder), "muster"));
  }
  if (!has_newest && files.empty() && choice.attempt != 0 &&
      std::ranges::any_of(job.attempts(choice.attempt - 1).parts(), &PartRecord::has_save)) {
    return ApiError(v1::ERROR_REASON_ATTEMPT_NOT_FOUND,
                    absl::StrCat("the files of attempt ", choice.attempt,
                                 " are gone, since a job keeps only those of its last few"));
  }
  return files;
}

}  // namespace muster
