// What the names of a job's files say about them. No I/O.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// "out/step-5" of "out/step-5/model.pt"; empty at the top.
std::string_view ParentOf(std::string_view path);

// A file that is useful in any state, and so may be stored while it is open: a log, a table of
// metrics or a database. `is_appended` says that it was opened as a stream, which decides for .txt.
bool IsLog(std::string_view path, bool is_appended = false);

// A picture, a sound or a film.
bool IsSample(std::string_view path);

// A file that may hold a training's state, such as model.safetensors or ckpt.tmp.
bool MayBeCheckpoint(std::string_view path);

// One rank's part of a save, such as shard-3.pt.
bool IsShard(std::string_view path);

// A file from which a script might go on: neither a log, a sample, code, settings nor data.
bool MayHoldProgress(std::string_view path);

// A file such as `latest`, which a script writes once a save is complete.
bool IsMarker(std::string_view path);

// The innermost folder of a series, such as checkpoint-500, that this folder is or lies in; else
// empty.
std::string_view NumberedFolderOf(std::string_view folder);

// The same for all members of a series: the path without the digits of its last name.
std::string SeriesOf(std::string_view path);

}  // namespace muster
