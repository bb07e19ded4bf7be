#include "trainer/loop/rescuer.h"

#include <chrono>
#include <format>
#include <functional>
#include <iostream>

#include "trainer/data/files.h"
#include "trainer/loop/stop_signal.h"

namespace muster {
namespace {

constexpr std::chrono::milliseconds kLookInterval(100);
// Beside the events file. The agent makes the first, and the rank that saves makes the second.
constexpr const char* kLostRank = "lost-rank";
constexpr const char* kClaim = "rescue-claim";
constexpr const char* kSharded = "the optimizer's state is sharded over the ranks";

fs::path Beside(const Launch& launch, const char* name) {
  return fs::path(launch.events_file).replace_filename(name);
}

}  // namespace

Rescuer::Rescuer(const Launch& launch, const std::string& identity, ProcessGroup& group,
                 Replica& replica, const Reporter& reporter)
    : launch_(launch), identity_(identity), group_(group), replica_(replica), reporter_(reporter) {
  const bool is_on = group.size() > 1 && !launch.events_file.empty();
  if (is_on && launch.local_rank == 0) {
    std::error_code ignored;
    for (const char* name : {kLostRank, kClaim}) fs::remove(Beside(launch, name), ignored);
    reporter_.TellOfRescue("none");
  }
  const bool leads_other_node = launch.rank > 0 && launch.local_rank == 0;
  const int64_t second = group.AllReduceMin(leads_other_node ? launch.rank : group.size());
  is_keeper_ = launch.rank == 0 || launch.rank == (second < group.size() ? second : 1);
  is_over_ = !is_on;
  if (is_on && is_keeper_) watcher_ = std::jthread(std::bind_front(&Rescuer::Watch, this));
}

void Rescuer::NoteStep(const TrainingState& state, bool is_finite) {
  state_ = state;
  is_finite_ = is_finite;
  if (replica_.optimizer().is_sharded()) Object(kSharded);
  if (is_keeper_ && !is_over_ && !is_ready_.exchange(true)) reporter_.TellOfRescue("ready");
}

void Rescuer::Save() {
  if (is_ready_) std::call_once(saved_, &Rescuer::SaveOnce, this);
}

void Rescuer::Object(const std::string& why) {
  if (!is_over_.exchange(true)) reporter_.TellOfRescue("objection", why);
}

void Rescuer::Retire() {
  watcher_ = {};
  if (!is_over_.exchange(true) && is_keeper_) reporter_.TellOfRescue("none");
}

void Rescuer::Watch(const std::stop_token& over) {
  std::error_code ignored;
  while (!fs::exists(Beside(launch_, kLostRank), ignored)) {
    if (!Sleep(over, kLookInterval)) return;
  }
  Save();
}

void Rescuer::SaveOnce() {
  if (is_over_ || !OpenFile(Beside(launch_, kClaim), O_WRONLY | O_CREAT | O_EXCL).ok()) return;
  const std::unique_lock<std::mutex> hold = replica_.Hold();
  if (replica_.optimizer().is_sharded()) return Object(kSharded);
  if (!is_finite_) return Object("the loss was not finite at the failure");
  is_over_ = true;
  try {
    reporter_.TellOfRescue("saving");
    group_.Abort();
    const std::string name = SaveCheckpointAlone(launch_.checkpoint_dir, identity_, state_,
                                                 launch_.rank, replica_.OwnTensors());
    reporter_.TellOfRescue("saved", name, state_.step);
    std::cout << std::format("rank {} has outlived another, and saved step {}\n", launch_.rank,
                             state_.step)
              << std::flush;
  } catch (const std::exception& error) {
    const std::string_view why = error.what();
    reporter_.TellOfRescue("objection", std::format("rank {} could not save them: {}", launch_.rank,
                                                    why.substr(0, why.find('\n'))));
  }
}

}  // namespace muster
