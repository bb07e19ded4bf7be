// What a run trains, on what and for how long: all that is known before any weights are read.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/training/model_config.h"
#include "common/training/options.h"
#include "trainer/data/dataset/dataset.h"
#include "trainer/data/hub/model_source.h"
#include "trainer/loop/reporter.h"
#include "trainer/loop/schedule.h"

namespace muster {

struct TrainingRun {
  std::unique_ptr<ModelSource> source = {};            // Null for `tiny`.
  std::vector<std::filesystem::path> companions = {};  // Its files that go beside the result.
  ModelConfig config = {};
  TrainerOptions options = {};  // Resolved.
  std::unique_ptr<Dataset> data = {};
  Schedule schedule = {};
  // What makes two runs the same run, as JSON. It leaves out what may change on resuming: ranks,
  // precision, the memory plan, what is saved and how often, and the paths.
  std::string identity = {};
};

// `reporter` must outlive the result. Throws InputError or HubUnreachable.
TrainingRun PrepareRun(const TrainerOptions& given, const std::string& resume_from, int threads,
                       const Reporter& reporter);

}  // namespace muster
