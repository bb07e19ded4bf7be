#include "coordinator/core/spec/sweep.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/precision/precision.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/variables.h"
#include "coordinator/core/spec/trainer.h"
#include "coordinator/core/spec/validate.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using Arguments = google::protobuf::RepeatedPtrField<std::string>;
using Values = std::map<std::string, std::string>;

constexpr int kMaxAxes = 16;
constexpr size_t kMaxParameterBytes = 1024;
// An entry takes tens of bytes in memory, however few it takes in a message.
constexpr int64_t kMaxEntriesOfAllJobs = 1'000'000;

// Null unless the axis is one of the trainer's options.
const FieldDescriptor* TrainerOption(std::string_view axis) {
  if (!absl::ConsumePrefix(&axis, "trainer.")) return nullptr;
  return v1::TrainerSpec::descriptor()->FindFieldByName(axis);
}

bool SetOption(v1::TrainerSpec& trainer, const FieldDescriptor* option, const std::string& value) {
  const google::protobuf::Reflection* reflection = v1::TrainerSpec::GetReflection();
  double number = 0;
  int64_t integer = 0;
  bool flag = false;
  if (option->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    reflection->SetString(&trainer, option, value);
  } else if (option->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    if (!absl::SimpleAtob(value, &flag)) return false;
    reflection->SetBool(&trainer, option, flag);
  } else if (option->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
    if (!absl::SimpleAtod(value, &number)) return false;
    reflection->SetDouble(&trainer, option, number);
  } else {
    if (!absl::SimpleAtoi(value, &integer)) return false;
    reflection->SetInt64(&trainer, option, integer);
  }
  return true;
}

// False if the value is of the wrong type.
bool Apply(v1::JobSpec& spec, const std::string& axis, const std::string& value) {
  if (const FieldDescriptor* option = TrainerOption(axis)) {
    return SetOption(*spec.mutable_trainer(), option, value);
  }
  if (axis == "precision") {
    spec.clear_precision();
    spec.add_precision(UsualPrecisionName(value));
  } else {
    (*spec.mutable_env())[axis] = EscapeDollars(value);
  }
  return true;
}

// The index of the script in `bash -e -c SCRIPT`, if the shell is the argument at `shell`.
std::optional<int> ScriptAfter(const Arguments& args, int shell) {
  constexpr std::string_view kShells[] = {"sh",  "ash",  "bash", "dash", "ksh",
                                          "zsh", "fish", "csh",  "tcsh"};
  constexpr int kMostOptions = 16;
  const std::string_view program = args[shell];
  if (std::ranges::count(kShells, program.substr(program.rfind('/') + 1)) == 0) return std::nullopt;
  bool takes_script = false;
  for (int i = shell + 1; i < std::min(args.size(), shell + kMostOptions); ++i) {
    const std::string& word = args[i];
    if (word.starts_with("--")) continue;
    if (!word.starts_with('-') && !word.starts_with('+')) {
      return takes_script ? std::optional(i) : std::nullopt;
    }
    takes_script |= word.find('c') != std::string::npos;
    if (word.ends_with('o') || word.ends_with('O')) ++i;  // As in `-o pipefail`.
  }
  return std::nullopt;
}

// A shell's script is left to that shell, for which a value stays text.
void AddArguments(v1::Command& command, std::vector<std::string*>& texts) {
  std::optional<int> script;
  for (int i = 0; i < command.args_size(); ++i) {
    if (i == script) continue;
    if (script < i) script = ScriptAfter(command.args(), i);
    texts.push_back(command.mutable_args(i));
  }
}

// The texts, other than `env`, that no shell expands.
std::vector<std::string*> TextsToFillIn(v1::JobSpec& spec) {
  std::vector<std::string*> texts;
  if (spec.has_command()) AddArguments(*spec.mutable_command(), texts);
  if (spec.has_resume_command()) AddArguments(*spec.mutable_resume_command(), texts);
  for (std::string& path : *spec.mutable_outputs()) texts.push_back(&path);
  for (v1::Input& input : *spec.mutable_inputs()) {
    if (!input.url().empty())
      texts.insert(texts.end(), {input.mutable_url(), input.mutable_path()});
  }
  for (auto& [key, value] : *spec.mutable_tags()) texts.push_back(&value);
  texts.insert(texts.end(), {spec.mutable_checkpoint_dir(), spec.mutable_image(),
                             spec.mutable_python_env(), spec.mutable_outputs_to()});
  return texts;
}

// The node expands an `env` value once more.
std::string FilledIn(std::string_view text, const Values& values, bool is_env) {
  std::string filled;
  const std::vector<TextPiece> pieces = SplitAtVariables(text);
  const auto find = [&](size_t i) { return values.find(std::string(pieces[i].variable)); };
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (const auto found = find(i); found != values.end()) {
      filled += is_env ? EscapeDollars(found->second) : found->second;
    } else if (is_env && !pieces[i].variable.empty() && i + 1 < pieces.size() &&
               find(i + 1) != values.end()) {
      absl::StrAppend(&filled, "${", pieces[i].variable, "}");  // Or the value would join its name.
    } else {
      filled += pieces[i].written;
    }
  }
  return filled;
}

void FillIn(SweepPoint& point) {
  for (std::string* text : TextsToFillIn(point.spec)) {
    *text = FilledIn(*text, point.values, /*is_env=*/false);
  }
  for (auto& [name, value] : *point.spec.mutable_env()) {
    value = FilledIn(value, point.values, /*is_env=*/true);
  }
}

// The size of any one of the jobs, at most.
size_t MostBytes(v1::JobSpec spec) {
  std::map<std::string, size_t, std::less<>> longest;
  size_t bytes = 0;
  for (const v1::SweepAxis& axis : spec.sweep().axes()) {
    size_t& most = longest[axis.name()];
    for (const std::string& value : axis.values()) {
      most = std::max(most, EscapeDollars(value).size());
    }
    bytes += 2 * (axis.name().size() + most);  // In `env`, and among the job's values.
  }
  spec.clear_sweep();
  bytes += spec.ByteSizeLong();
  std::vector<std::string*> texts = TextsToFillIn(spec);
  for (auto& [name, value] : *spec.mutable_env()) texts.push_back(&value);
  for (const std::string* text : texts) {
    for (const TextPiece& piece : SplitAtVariables(*text)) {
      if (const auto found = longest.find(piece.variable); found != longest.end()) {
        bytes += found->second;
      }
    }
  }
  return bytes;
}

// Of its lists and maps, at any depth.
int64_t EntriesIn(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  int64_t entries = 0;
  for (const FieldDescriptor* field : fields) {
    const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    if (!field->is_repeated()) {
      if (is_message) entries += EntriesIn(reflection.GetMessage(message, field));
      continue;
    }
    const int size = reflection.FieldSize(message, field);
    entries += size;
    for (int i = 0; is_message && !field->is_map() && i < size; ++i) {
      entries += EntriesIn(reflection.GetRepeatedMessage(message, field, i));
    }
  }
  return entries;
}

std::optional<SpecProblem> FindSizeProblem(const v1::JobSpec& spec, int64_t jobs) {
  if (jobs * MostBytes(spec) > kMaxSweepBytes) {
    return {{"sweep", "makes jobs of more than the limit of 32 MiB in all; split it"}};
  }
  // `after` has a limit of its own.
  if (jobs * (EntriesIn(spec) - EntriesIn(spec.sweep()) - spec.after_size()) >
      kMaxEntriesOfAllJobs) {
    return {{"sweep",
             "makes jobs with more than the limit of a million arguments, variables and other "
             "entries in all; split it"}};
  }
  return std::nullopt;
}

// Else they would overwrite, and resume from, each other's checkpoints.
SpecProblem SharedCheckpointDir(const v1::Sweep& sweep, const std::string& folder) {
  std::string path = folder;
  for (const v1::SweepAxis& axis : sweep.axes()) {
    if (axis.values_size() > 1) absl::StrAppend(&path, "/${", axis.name(), "}");
  }
  return {
      "checkpoint_dir",
      absl::StrCat("is the same folder for several of the sweep's jobs; give each its own, as in ",
                   Printable(path))};
}

std::optional<std::string> ProblemWithAxis(const v1::JobSpec& spec, const v1::SweepAxis& axis) {
  const bool is_option = TrainerOption(axis.name()) != nullptr;
  if (is_option && !spec.has_trainer()) return "is for the built-in trainer, which this job lacks";
  if (axis.name() == "trainer.data") return "cannot vary; submit one job for each file";
  if (!is_option && !IsVariableName(axis.name())) {
    return "must be a variable's name, `precision`, or an option such as `trainer.seed`";
  }
  if (axis.values().empty()) return "has no values; list them, as in [1, 2, 3]";
  v1::JobSpec scratch;
  for (const std::string& value : axis.values()) {
    if (value.size() > kMaxParameterBytes) return "has a value past the limit of 1024 bytes";
    if (!Apply(scratch, axis.name(), value)) {
      const bool is_flag = TrainerOption(axis.name())->cpp_type() == FieldDescriptor::CPPTYPE_BOOL;
      return absl::StrCat("must list ", is_flag ? "true or false" : "numbers", ", not ",
                          Quoted(value));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SpecProblem> FindSweepProblem(const v1::JobSpec& spec) {
  const v1::Sweep& sweep = spec.sweep();
  if (sweep.axes().empty() || sweep.axes_size() > kMaxAxes) {
    return {{"sweep", "must vary from 1 to 16 settings, as in {LR: [1e-3, 1e-4]}"}};
  }
  if (sweep.max_running() < 0) return {{"sweep.max_running", "must not be negative"}};
  std::set<std::string_view> names;
  int64_t jobs = 1;
  for (const v1::SweepAxis& axis : sweep.axes()) {
    const std::string field = "sweep." + axis.name().substr(0, 128);
    if (!names.insert(axis.name()).second) return {{field, "is given twice; keep one"}};
    if (auto problem = ProblemWithAxis(spec, axis)) return {{field, *problem}};
    jobs *= axis.values_size();
    if (jobs > kMaxSweepJobs)
      return {{"sweep", "makes more than the limit of 1000 jobs; split it"}};
  }
  if (auto problem = FindSizeProblem(spec, jobs)) return problem;
  const SweepGrid grid(spec);
  std::set<std::string> shared_folders;
  for (int i = 0; i < grid.size(); ++i) {
    const SweepPoint point = grid.At(i);
    if (std::optional<SpecProblem> found = FindProblem(point.spec)) {
      const std::string_view axis = absl::StripPrefix(found->field, "env.");
      if (names.contains(axis)) found->field = absl::StrCat("sweep.", axis);
      return found;
    }
    const std::string folder = NormalizedCheckpointDir(point.spec.checkpoint_dir()).value_or("");
    if (folder.starts_with('/') && !shared_folders.insert(folder).second) {
      return SharedCheckpointDir(sweep,
                                 NormalizedCheckpointDir(spec.checkpoint_dir()).value_or(folder));
    }
  }
  return std::nullopt;
}

SweepGrid::SweepGrid(v1::JobSpec spec) : common_(std::move(spec)), sweep_(common_.sweep()) {
  common_.clear_sweep();
  for (const v1::SweepAxis& axis : sweep_.axes()) size_ *= axis.values_size();
}

SweepPoint SweepGrid::At(int index) const {
  SweepPoint point = {.spec = common_};
  if (sweep_.axes().empty()) return point;
  int stride = size_;
  for (const v1::SweepAxis& axis : sweep_.axes()) {
    stride /= axis.values_size();
    const std::string& value = axis.values(index / stride % axis.values_size());
    point.values[axis.name()] = value;
    Apply(point.spec, axis.name(), value);
  }
  // The script gets a precision as it was spelled, which may be the only way that it knows.
  FillIn(point);
  if (point.values.contains("precision")) point.values["precision"] = point.spec.precision(0);
  ForgetStaleFindings(common_.trainer(), point.spec);
  return point;
}

std::vector<SweepPoint> ExpandSweep(const v1::JobSpec& spec) {
  const SweepGrid grid(spec);
  std::vector<SweepPoint> points;
  points.reserve(grid.size());
  for (int i = 0; i < grid.size(); ++i) points.push_back(grid.At(i));
  return points;
}

}  // namespace muster
