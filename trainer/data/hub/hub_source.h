// A model on a hub, pinned to one commit when it is opened.
#pragma once

#include <memory>
#include <string_view>

#include "common/training/input_error.h"
#include "trainer/data/hub/model_source.h"

namespace muster {

// The hub refuses a request that carried no token, so a machine that has one may succeed.
class HubNeedsToken : public InputError {
 public:
  using InputError::InputError;
};

// Letters, digits, dots, dashes and underscores, not starting with a dot: safe in a path or a URL.
bool IsPlainName(std::string_view name);

// "owner/name", or a bare name as the oldest models have.
bool IsRepositoryName(std::string_view name);

std::unique_ptr<ModelSource> OpenHubSource(const TrainerOptions& options, FetchSettings settings);

}  // namespace muster
