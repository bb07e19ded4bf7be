#pragma once

#include "common/files/blob_folder.h"
#include "common/files/pack.h"
#include "coordinator/blobs/blob_place.h"

namespace muster {

// Small blobs that come by the dozen go into `packs`, which must outlive the writer. Any other gets
// a file of its own in `folder`.
std::unique_ptr<BlobPlace::Writer> MakeFolderWriter(const BlobFolder& folder, PackFolder& packs);

}  // namespace muster
