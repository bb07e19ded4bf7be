// A job's folder as it is stored, and how the nodes' parts of it are put together. No I/O.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/files/tree.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// What lies at the top of a job's folder. Whatever else the job puts there is stored too.
namespace job_folder {
inline constexpr std::string_view kWorkdir = "work";
inline constexpr std::string_view kOutput = "output";
inline constexpr std::string_view kCheckpoints = "checkpoints";
// The Python hook's own saves of a training, which are no result of a job that has succeeded.
inline constexpr std::string_view kAutosave = "autosave";
// These three are never stored. An entry for the first marks a tree as a snapshot.
inline constexpr std::string_view kControl = ".muster";
inline constexpr std::string_view kScratch = "scratch";
inline constexpr std::string_view kAfter = "after";
// Only in snapshots: a later node's file whose path another has taken, under the node's name.
inline constexpr std::string_view kNodes = "nodes";
// Only in an attempt's last snapshot: what must not be resumed from, such as half a checkpoint.
inline constexpr std::string_view kUnfinished = "unfinished";

// Of a path in the workdir.
std::string InWorkdir(std::string_view path);
// The place of MUSTER_CHECKPOINT_DIR, as in Announcement.location.
std::string CheckpointsOf(const v1::JobSpec& spec);
// Likewise.
std::string LocationOf(const v1::Checkpoint& checkpoint, const v1::JobSpec& spec);
}  // namespace job_folder

// The entries of `tree` that are `path` or lie under it.
Tree Subtree(const Tree& tree, std::string_view path);
void EraseUnder(Tree& tree, std::string_view path);

// How many files each folder of a series, such as checkpoint-500, holds. By its path.
std::map<std::string, int> CountNumberedFolders(const Tree& tree);

// Puts a job's snapshots together.
class SnapshotReader {
 public:
  // `spec` must outlive this object.
  SnapshotReader(const v1::JobSpec& spec, TreeLoader load) : spec_(spec), load_(std::move(load)) {}

  // From then on, of several nodes' files with one path this node gets its own, and no other. Those
  // are not `inherited`. That takes as many nodes as the snapshot had.
  void ReadAs(int node_index, int node_count) { reader_ = {node_index, node_count}; }

  // One node's part, by paths from the job's folder.
  absl::StatusOr<Tree> LoadPart(const std::string& digest) const;
  // The folder as all its nodes have left it. `nodes` names them, and may be empty.
  absl::StatusOr<Tree> Load(const std::vector<std::string>& trees,
                            const std::vector<std::string>& nodes = {}) const;
  absl::StatusOr<Tree> Load(const v1::Checkpoint& checkpoint) const;

  struct Resumed {
    Tree files;
    std::string checkpoint;  // The location of the committed one to go on from; may be empty.
    std::vector<std::string> warnings;
    bool has_damage = false;
  };
  // What an attempt starts with. What needs a `lost` blob gives way to what was saved before it.
  absl::StatusOr<Resumed> Resume(const v1::SavedCheckpoints& saved,
                                 const std::set<std::string>& lost = {}) const;

 private:
  const v1::JobSpec& spec_;
  TreeLoader load_;
  std::pair<size_t, size_t> reader_;
};

}  // namespace muster
