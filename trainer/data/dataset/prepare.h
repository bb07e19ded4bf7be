// Reads, checks and tokenizes a data file in one pass.
#pragma once

#include <cstdint>

#include "trainer/data/dataset/dataset.h"
#include "trainer/data/dataset/text_file.h"
#include "trainer/data/dataset/token_store.h"

namespace muster {

// Fills an empty `store` as layout.h describes. Stops at the first row that ends beyond
// `most_share` of the file. Throws InputError.
void PrepareData(TextFile& file, const TrainerOptions& options, const TextEncoder& encoder,
                 const DatasetSettings& settings, double most_share, TokenStore& store);

}  // namespace muster
