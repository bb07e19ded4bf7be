// Finds devices for all of one job's ranks.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/placement/layout.h"
#include "coordinator/scheduler/placement/suitability.h"
#include "coordinator/scheduler/placement/view.h"

namespace muster::scheduler {

// One way to run a shape: a precision, and the model or mix of models that runs it natively.
struct Option {
  int index = 0;   // Among the shape's options.
  int choice = 0;  // The precision's place in the shape's list.
  Precision precision = Precision::kFp32;
  ClassSet classes;
  bool is_mix = false;
  double speed = 0;          // Of its slowest class.
  bool wastes_bf16 = false;  // It has cards with native bf16, and does not use that.

  bool Has(ClassId id) const { return std::ranges::count(classes, id) > 0; }
};

// A shape's options on one fleet. Both must outlive it, and not change.
class Placer {
 public:
  using PlaceOption = absl::FunctionRef<std::optional<Placement>(const Option&)>;
  using Filter = absl::FunctionRef<bool(const Option&)>;

  Placer(const Fleet& fleet, const Shape& shape);

  const Shape& shape() const { return shape_; }
  // By precision, then real before simulated, one model before a mix, and the fastest first.
  const std::vector<Option>& options() const { return options_; }
  bool AnyOption(auto holds) const { return std::ranges::any_of(options_, holds); }

  // Whether the option would hold the job on the idle fleet, and `mix_models` allows it.
  bool IsPossible(const Option& option);

  // The ranks that fit on a node in this state.
  int Capacity(const FleetView& view, NodeId id, const Occupancy& occupancy, const Option& option);

  std::optional<Placement> Place(const FleetView& view, const Option& option);
  // For a share whose node has the capacity.
  std::vector<int> ChooseGpus(const FleetView& view, const Option& option, const Share& share);
  // The narrowest option that has all the devices of a placement which this placer has found.
  const Option& OptionOf(const Placement& placement) const;

  // The best of the options, each of which is tried by `place`. Those to be `spared` come after
  // the others of their precision. Among equals it takes the fewest nodes and the smallest cards.
  std::optional<Placement> Best(
      PlaceOption place, Filter spared = [](const Option&) { return false; }) const;

 private:
  void AddOptions(int choice);
  bool MayMix(const Option& option);
  bool CanUse(const FleetView& view, const Node& node, ClassId device_class, const Option& option);
  std::vector<Share> Shares(const FleetView& view, const Option& option);

  const Fleet& fleet_;
  const Shape& shape_;
  SoftwareJudge software_;
  SoftwareJudge idle_software_;
  std::vector<Option> options_;
  absl::InlinedVector<std::optional<bool>, 8> is_possible_;  // By option.
  bool shares_cores_ = false;
};

// Whether half of these classes' bf16 cards are taken, which leaves the rest for jobs that need
// them.
bool Bf16IsScarce(const FleetView& view, const ClassSet& classes);

// Takes the first of the shape's precisions that some set of free devices runs natively. Among
// those sets it prefers real nodes, one model, cards without bf16 while that is scarce and unused,
// and then the fastest; and on each node, the GPUs that are best connected.
std::optional<Placement> FindPlacement(const FleetView& view, const Shape& shape);

}  // namespace muster::scheduler
