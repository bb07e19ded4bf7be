// A manifest is one node's part of a snapshot before it is uploaded: the folder as it was scanned,
// but with what is not fit to be stored left as it was stored last. No I/O.
#pragma once

#include <set>
#include <string>

#include "agent/storage/snapshot/open_files.h"
#include "common/files/scan.h"

namespace muster {

using Paths = std::set<std::string, std::less<>>;

// A folder's own time does not count, since it changes with each file that is made in it.
bool Differs(const LocalFile& file, const Tree& stored);

// Whether it is open for writing, and no log.
bool IsBeingWritten(const LocalFile& file, const OpenFiles& open);

// The changed paths that make one save with these files, and the files themselves: the rest of a
// folder such as checkpoint-500, or a model beside its optimizer.
Paths WholeSaves(const Paths& files, const LocalFiles& scan, const Tree& stored);

// Files under fixed names that have been replaced, while one that followed them in the stored save
// has not. With `is_strict`, one of the two must be of no use alone, as an optimizer's state is.
Paths HalfReplaced(const LocalFiles& scan, const Tree& stored, bool is_strict);

// Sets the paths back to what is stored. If a save is among them, so is what the job has deleted,
// which may be the save before it.
void HoldBack(const Paths& paths, const Tree& stored, LocalFiles& scan);

// Whether the path may be part of a training's state.
bool IsPartOfSave(const LocalFile& file);

// Whether a manifest whose files are hashed differs from what is stored in more than logs.
bool HasSave(const LocalFiles& manifest, const Tree& stored);

}  // namespace muster
