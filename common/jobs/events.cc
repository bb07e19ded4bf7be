#include "common/jobs/events.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"

namespace muster {
namespace {

using Json = nlohmann::json;

Json ParseLeniently(std::string_view line) {
  Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!event.is_discarded()) return event;
  // Python's json module writes these, and they come just when the step's number matters most.
  return Json::parse(
      absl::StrReplaceAll(line, {{"NaN", "null"}, {"-Infinity", "null"}, {"Infinity", "null"}}),
      nullptr, /*allow_exceptions=*/false);
}

void ReadStep(const Json& value, std::optional<int64_t>& step) {
  if (value.is_number()) step = static_cast<int64_t>(std::clamp(value.get<double>(), 0.0, 1e18));
}

// Only together are these two no metrics.
void MoveOutWork(Event& event) {
  const auto rank = event.metrics.find("rank");
  const auto seconds = event.metrics.find("work_seconds");
  if (rank == event.metrics.end() || seconds == event.metrics.end()) return;
  if (rank->second >= 0 && rank->second < 1e9 && seconds->second > 0 && seconds->second < 1e9) {
    event.work = {static_cast<int>(rank->second), seconds->second};
  }
  event.metrics.erase(rank);
  event.metrics.erase(seconds);
}

std::string TextIn(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

int CountIn(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_number()) return 0;
  return static_cast<int>(std::clamp(found->get<double>(), 0.0, 1e9));
}

// They are objects, so that they take no name from a script's metrics.
void ReadHookEvent(std::string_view key, const Json& value, Event& event) {
  if (key == "finding") {
    constexpr std::string_view kConditions[] = {"", "failure", "success", "never"};
    const auto when = std::ranges::find(kConditions, TextIn(value, "when")) - kConditions;
    event.finding = {TextIn(value, "kind"), TextIn(value, "evidence"), Event::Condition(when)};
  } else if (key == "lone_training") {
    event.lone_training = {CountIn(value, "rank"), TextIn(value, "digest").substr(0, 64)};
  } else if (key == "rescue") {
    constexpr std::string_view kStates[] = {"none", "ready", "saving", "saved", "objection"};
    const auto state = std::ranges::find(kStates, TextIn(value, "state")) - kStates;
    event.rescue = {Event::Rescue::State(state), CountIn(value, "rank"), CountIn(value, "step"),
                    TextIn(value, "text")};
  } else if (key == "launcher") {
    event.launcher_restarts = CountIn(value, "restarts");
  } else if (key == "fp16") {
    event.is_finite = TextIn(value, "step") == "finite";
    const auto time = value.find("time_ns");
    if (time != value.end() && time->is_number_integer()) event.time_nanos = time->get<int64_t>();
  } else if (key == "resumption") {
    event.resumes = true;
  }
}

}  // namespace

std::optional<Event> ParseEvent(std::string_view line) {
  const Json object = ParseLeniently(line);
  if (!object.is_object()) return std::nullopt;
  Event event;
  for (const auto& [key, value] : object.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : "";
    if (key == "checkpoint") {
      event.checkpoint = text;
    } else if (key == "overflow") {
      event.overflow = value == true;
    } else if (key == "step") {
      ReadStep(value, event.step);
    } else if (key == "total_steps") {
      ReadStep(value, event.total_steps);
    } else if (value.is_number() || value.is_null()) {
      event.metrics[key] = value.is_null() ? NAN : value.get<double>();
    } else if (value.is_object()) {
      ReadHookEvent(key, value, event);
    } else if (key == "precision") {
      event.precision = text;
    } else if (key == "warning") {
      event.warning = text;
    } else if (key == "hint") {
      event.hint = text;
    }
  }
  MoveOutWork(event);
  return event;
}

}  // namespace muster
