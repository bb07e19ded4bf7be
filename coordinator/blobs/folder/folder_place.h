// Keeps blobs in folders, small ones in packs, and the others in a file each.
#pragma once

#include "coordinator/blobs/blob_place.h"
#include "coordinator/blobs/folder/storage_record.h"

namespace muster {

std::unique_ptr<BlobPlace> MakeFolderPlace(BlobFolders folders);

}  // namespace muster
