#include "cli/job/fetch.h"

#include "cli/terminal/transfer_bar.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "sdk/cpp/workdir.h"

namespace muster::cli {

fs::path DefaultFetchFolder(const v1::Job& job) {
  return fs::path(kOutputFolderName) / absl::StrCat(job.name(), "-", job.id());
}

absl::StatusOr<bool> FetchFiles(const Client& client, const v1::Job& job, const fs::path& folder,
                                FetchOptions options) {
  const auto fetch = [&] {
    TransferBar bar;
    options.on_progress = bar.listener();
    return client.Fetch(job.id(), folder, options);
  };
  ASSIGN_OR_RETURN(const Fetched fetched, fetch());
  if (fetched.files > 0) {
    const std::string what = fetched.damage.ok() ? absl::StrCat(Count(fetched.files, "file"), " (",
                                                                FormatBytes(fetched.bytes), ")")
                                                 : "the intact files";
    Say(absl::StrCat("fetched ", what, " into ", Printable(folder.native())));
  }
  if (const absl::Status lack = fetched.Check(); !lack.ok()) {
    return absl::Status(lack.code(), absl::StrCat(Printable(folder.native()), " lacks files of ",
                                                  Title(job), ": ", lack.message()));
  }
  return fetched.files > 0;
}

}  // namespace muster::cli
