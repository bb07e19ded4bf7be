#pragma once

#include <filesystem>

#include "absl/strings/ascii.h"
#include "common/training/options.h"

namespace muster {

// What `data_format: auto` stands for.
inline DataFormat FormatByName(const std::filesystem::path& file) {
  const std::string suffix = absl::AsciiStrToLower(file.extension().string());
  if (suffix == ".jsonl" || suffix == ".ndjson" || suffix == ".json") return DataFormat::kJsonl;
  return suffix == ".csv" || suffix == ".tsv" ? DataFormat::kCsv : DataFormat::kText;
}

}  // namespace muster
