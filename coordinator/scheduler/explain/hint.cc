#include "coordinator/scheduler/explain/hint.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster::scheduler {
namespace {

struct Change {
  std::string description;
  Shape shape;
  bool is_on_the_nodes = false;  // Then the description depends on where the job would go.
};

// A few of the names by which `python_env` can choose.
std::set<std::string> PythonNames(const Fleet& fleet, const SoftwareNeeds& needs) {
  constexpr size_t kLimit = 16;
  std::set<std::string> names;
  for (const Node& node : fleet.nodes()) {
    for (const auto& [name, python] : node.software->pythons) {
      // A job that names nothing can only have been stopped by torch, so it needs one.
      if (names.size() < kLimit && (needs.stated() || python.torch)) names.insert(name);
    }
  }
  return names;
}

// What keeps `shape` from a placement that was found without its software needs.
std::string WhatToInstall(const FleetView& view, const Shape& shape, const Placement& placement) {
  SoftwareJudge software(view.fleet(), shape, view.idle());
  for (const Share& share : placement.shares) {
    const Node& node = view.node(share.node);
    std::set<ClassId> classes;
    for (const int gpu : share.gpus) classes.insert(node.gpus[gpu].device_class);
    if (classes.empty()) classes.insert(node.cpu_class);
    for (const ClassId id : classes) {
      const Objection* objection = software.Against(node, id);
      if (objection == nullptr || objection->kind == Objection::Kind::kPending) continue;
      const bool is_doubtful = objection->kind == Objection::Kind::kDoubtful;
      return absl::StrCat("on ", node.name, ", ", objection->fix,
                          is_doubtful ? "; or name the job's framework in `requires.python`" : "");
    }
  }
  return "";
}

// Mildest first.
std::vector<Change> Changes(const Shape& shape, const Fleet& fleet) {
  std::vector<Change> changes;
  const auto add = [&](std::string description, const std::function<void(Shape&)>& edit) {
    Shape changed = shape;
    edit(changed);
    if (changed != shape) changes.push_back({std::move(description), std::move(changed)});
  };
  for (const Precision extra : kPrecisionsBestFirst) {
    if (std::ranges::count(shape.precisions, extra) > 0) continue;
    std::vector<Precision> list = shape.precisions;
    list.push_back(extra);
    const std::string names =
        absl::StrJoin(list, ", ", [](std::string* out, Precision p) { *out += Name(p); });
    add(absl::StrCat("`precision: [", names, "]`"), [&](Shape& s) { s.precisions = list; });
  }
  const std::vector<Change> wider_precisions = changes;
  if (shape.gpus > 1) {
    add("`resources.mix_models: always`", [](Shape& s) { s.mix_models = MixModels::kAlways; });
  }
  add("`resources.uneven: true`", [](Shape& s) { s.uneven = true; });
  add("leaving out `resources.nodes`", [](Shape& s) {
    if (!s.wants_gpus()) s.procs = s.ranks();
    s.nodes = 0;
  });
  add("leaving out `resources.vendors`", [](Shape& s) { s.vendors.clear(); });
  add("leaving out `resources.labels`", [](Shape& s) { s.labels.clear(); });
  add("leaving out `resources.models`", [](Shape& s) { s.models.clear(); });
  add("leaving out `resources.exclude_models`", [](Shape& s) { s.exclude_models.clear(); });
  add("a wider `resources.arch`", [](Shape& s) { s.arch.clear(); });
  add("leaving out `resources.fp8`", [](Shape& s) { s.fp8 = false; });
  add("a smaller `resources.gpu_memory`", [](Shape& s) { s.gpu_memory_bytes = 0; });
  add("a smaller `resources.cpus`", [](Shape& s) { s.cpus = std::min<int64_t>(s.cpus, 1); });
  add("a smaller `resources.memory`", [](Shape& s) { s.memory_bytes = 0; });
  add("a smaller `resources.disk`", [](Shape& s) { s.disk_bytes = 0; });

  if (shape.software != SoftwareNeeds() && shape.software.program != Program::kTrainer) {
    for (const std::string& name : PythonNames(fleet, shape.software)) {
      add(name.empty() ? "leaving out `python_env`" : absl::StrCat("`python_env: ", name, "`"),
          [&](Shape& s) { s.software.python_env = name; });
    }
  }
  if (shape.software != SoftwareNeeds()) {
    changes.push_back({.shape = shape, .is_on_the_nodes = true});
    changes.back().shape.software = {};
  }

  // Fewer ranks: powers of two, then every small count, so that a huge request stays cheap.
  const size_t first_smaller = changes.size();
  const int step = std::max(shape.nodes, 1);
  for (int each = shape.ranks() / step - 1; each > 0; --each) {
    if (each > 16 && (each & (each - 1)) != 0) continue;
    const int ranks = each * step;
    add(absl::StrCat(shape.wants_gpus() ? "`--gpus " : "`--procs ", ranks, "`"),
        [&](Shape& s) { (s.wants_gpus() ? s.gpus : s.procs) = ranks; });
  }
  const std::vector<Change> smaller(changes.begin() + first_smaller, changes.end());
  for (const Change& size : smaller) {
    for (const Change& precision : wider_precisions) {
      add(absl::StrCat(size.description, " with ", precision.description), [&](Shape& s) {
        s = size.shape;
        s.precisions = precision.shape.precisions;
      });
    }
  }
  const bool has_gpus = std::ranges::any_of(fleet.nodes(), [](auto& n) { return !n.gpus.empty(); });
  if (shape.wants_gpus() && !has_gpus) {
    add("`--gpus 0 --precision auto`", [](Shape& s) {
      s.gpus = 0;
      s.precisions.assign(std::begin(kPrecisionsBestFirst), std::end(kPrecisionsBestFirst));
    });
  }
  return changes;
}

}  // namespace

std::string Hint(const FleetView& view, const Shape& shape) {
  const FleetView now = FleetView::AsItIs(view.fleet());
  return Hint(view, shape, [&](const Shape& changed) { return FindPlacement(now, changed); });
}

std::string Hint(const FleetView& view, const Shape& shape,
                 const std::function<std::optional<Placement>(const Shape&)>& place_now) {
  const Fleet& fleet = view.fleet();
  for (const Change& change : Changes(shape, fleet)) {
    if (change.is_on_the_nodes) {
      const std::optional<Placement> placement =
          view.idle() ? FindPlacement(view, change.shape) : place_now(change.shape);
      if (placement) return WhatToInstall(view, shape, *placement);
      continue;
    }
    if (const auto placement = place_now(change.shape)) {
      const size_t others = placement->shares.size() - 1;
      return absl::StrCat(change.description, " would start it now on ",
                          fleet.nodes()[placement->shares.front().node].name,
                          others > 0 ? absl::StrCat(" and ", others, " more") : "");
    }
    if (view.idle() && FindPlacement(view, change.shape)) {
      return change.description + " would let it run once the devices are free";
    }
  }
  return "";
}

}  // namespace muster::scheduler
