#include "coordinator/core/spec/job_fields.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/jobs/launch.h"
#include "common/jobs/urls.h"
#include "common/precision/precision.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/spec/requirements.h"
#include "coordinator/core/spec/scheduling.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/core/spec/validate.h"

namespace muster {
namespace {

using config::Field;

// Aliases can repeat one long text of many words, each of which would take far more memory than
// its letters. No list may be this long, so reading stops here and the list's own limit speaks.
constexpr int kMaxWordsRead = 4096;

int ReadInt(const Field& field, int min, int max) {
  return static_cast<int>(field.Integer(min, max));
}

void ReadMap(const Field& field, google::protobuf::Map<std::string, std::string>& map) {
  for (const auto& [key, value] : field.TextMap()) map[key] = value;
}

void ReadList(const Field& field, google::protobuf::RepeatedPtrField<std::string>& list) {
  list.Clear();
  for (const Field& item : field.Items()) list.Add(item.Text());
}

// A list of names, or one text with commas between them. Repeats are dropped.
void ReadNames(const Field& field, google::protobuf::RepeatedPtrField<std::string>& names) {
  names.Clear();
  std::set<std::string> seen;
  for (const Field& item : field.Items()) {
    const std::string text = item.Text();
    for (const std::string_view name :
         absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
      if (seen.emplace(name).second) names.Add(std::string(name));
      if (names.size() > kMaxWordsRead) return;
    }
  }
}

// A list of words, or one text with commas between them. `usual` turns a spelling into a known one.
std::vector<std::string> ReadWords(const Field& field, const std::vector<std::string_view>& known,
                                   std::string_view (*usual)(std::string_view) = nullptr) {
  std::vector<std::string> words;
  for (const Field& item : field.Items()) {
    const std::string text = absl::AsciiStrToLower(item.Text());
    for (const std::string_view written :
         absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
      const std::string_view word = usual != nullptr ? usual(written) : written;
      if (std::ranges::count(known, word) == 0) {
        item.Fail(absl::StrCat("must list ", Alternatives(known), ", not ", Quoted(word),
                               "; did you mean `", Nearest(word, known), "`?"));
      }
      words.emplace_back(word);
      if (std::ssize(words) <= kMaxWordsRead) continue;
      field.Fail(absl::StrCat("is too long; list each of ", Alternatives(known), " at most once"));
      return words;
    }
  }
  if (words.empty()) field.Fail(absl::StrCat("is empty; list ", Alternatives(known)));
  return words;
}

void ReadCommand(const Field& field, v1::Command& command) {
  command.Clear();
  if (!field.IsList()) return command.set_shell(field.Text());
  for (const Field& item : field.Items()) command.add_args(item.Text());
}

// An empty text removes the one of a job file, or of a job that is resubmitted.
void ReadResumeCommand(const Field& field, v1::JobSpec& spec) {
  if (!field.IsList() && field.Text().empty()) return spec.clear_resume_command();
  ReadCommand(field, *spec.mutable_resume_command());
}

// For the paths that the client resolves, which the spec never holds as they were written.
void RefuseUrls(std::string_view key, const Field& field) {
  for (const Field& item : field.Items()) {
    if (const auto problem = ProblemWithUrl(key, item.Text())) field.Fail(*problem);
  }
}

void ReadPrecision(const Field& field, v1::JobSpec& spec) {
  std::vector<std::string> words =
      ReadWords(field, {"bf16", "fp16", "fp32", "auto"}, UsualPrecisionName);
  if (words == std::vector<std::string>{"auto"}) words = {"bf16", "fp16", "fp32"};
  spec.mutable_precision()->Assign(words.begin(), words.end());
}

void ReadLaunch(const Field& field, v1::JobSpec& spec) {
  spec.set_launch(field.Is("per_gpu")    ? "per-gpu"
                  : field.Is("per_node") ? "per-node"
                                         : field.Choice(kLaunchModes));
}

// A list is one line for each item.
void ReadSetup(const Field& field, v1::JobSpec& spec) {
  google::protobuf::RepeatedPtrField<std::string> lines;
  ReadList(field, lines);
  spec.set_setup(std::string(absl::StripAsciiWhitespace(absl::StrJoin(lines, "\n"))));
}

// The trainer, which reads this option itself, knows only durations with units.
std::string ReadCheckpointEvery(const Field& field) {
  std::string text = field.Text();
  if (text.find_first_of(":-", 1) == std::string::npos) return text;
  return absl::StrCat(absl::ToInt64Seconds(field.Duration()), "s");
}

void ReadSweep(const Field& block, v1::Sweep& sweep) {
  for (const auto& [key, field] : block.Entries()) {
    const std::string word = absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"-", "_"}});
    if (word == "max_running") {
      sweep.set_max_running(ReadInt(field, 1, kMaxSweepJobs));
    } else if (!field.IsList()) {
      field.Fail("must be a list of values, as in LR: [1e-3, 1e-4]; the cap is `max_running`");
    } else {
      v1::SweepAxis& axis = *sweep.add_axes();
      axis.set_name(word.starts_with("trainer.") ? word : key);
      for (const Field& item : field.Items()) {
        axis.add_values(word == "trainer.checkpoint_every" ? ReadCheckpointEvery(item)
                                                           : item.Text());
      }
    }
  }
}

// A list of bounds is the same as one text with commas between them.
std::string ReadBounds(const Field& field) {
  std::vector<std::string> bounds;
  for (const Field& item : field.Items()) bounds.push_back(item.Text());
  std::string text = absl::StrJoin(bounds, ",");
  // YAML takes an unquoted `!=12.0` for a tag, which leaves nothing.
  if (text.empty()) field.Fail(R"(is empty; give a bound in quotes, such as ">=8.0")");
  return text;
}

void ReadArch(const Field& block, google::protobuf::Map<std::string, std::string>& arch) {
  if (block.IsList() || !block.Is("")) {
    return block.Fail(R"(is given per vendor, as in {nvidia: ">=8.0", amd: [gfx90a, gfx942]})");
  }
  std::vector<config::Key> keys;
  for (const std::string_view vendor : {"nvidia", "amd", "intel"}) {
    keys.push_back({vendor, [&arch, vendor](const Field& f) { arch[vendor] = ReadBounds(f); }});
  }
  block.ReadKeys(keys);
}

// A list of patterns, or one text with commas between them.
void ReadModels(const Field& field, google::protobuf::RepeatedPtrField<std::string>& models) {
  models.Clear();
  for (const Field& item : field.Items()) {
    const std::string text = item.Text();
    for (const std::string_view pattern : absl::StrSplit(text, ',')) {
      models.Add(std::string(absl::StripAsciiWhitespace(pattern)));
      if (const auto problem = ProblemWithModel(*models.rbegin())) return item.Fail(*problem);
      if (models.size() > kMaxWordsRead) return;
    }
  }
}

// Each item is a line or, pasted from a requirements file, several lines with comments.
void ReadPackages(const Field& field, v1::Requirements& needs) {
  needs.clear_python();
  for (const Field& item : field.Items()) {
    const std::string text = item.Text();
    for (const std::string_view written : absl::StrSplit(text, '\n')) {
      std::string line(absl::StripAsciiWhitespace(written.substr(0, written.find('#'))));
      if (line.empty()) continue;
      // Without a name, as in `python: ">=3.10"`, it is about the interpreter.
      if (line.find_first_not_of("0123456789.") == std::string::npos) line.insert(0, ">=");
      if (line.find_first_of("<>=!~") == 0) {
        if (!needs.python().empty()) {
          return item.Fail(absl::StrCat("has ", Quoted(written),
                                        " without a package's name; put "
                                        "quotes around a requirement that holds a comma"));
        }
        line.insert(0, "python");
      }
      if (const auto problem = ProblemWithPackage(line)) return item.Fail(*problem);
      needs.add_python(line);
      if (needs.python_size() > kMaxWordsRead) return;
    }
  }
}

void ReadRequirements(const Field& block, v1::Requirements& needs) {
  if (block.IsList() || !block.Is("")) {
    return block.Fail(R"(takes cuda, rocm and python, as in {python: ["torch>=2.4"]})");
  }
  block.ReadKeys({
      {"cuda", [&](const Field& f) { needs.set_cuda(ReadBounds(f)); }},
      {"rocm", [&](const Field& f) { needs.set_rocm(ReadBounds(f)); }},
      {"python", [&](const Field& f) { ReadPackages(f, needs); }},
  });
}

void SetGpuRange(const Field& field, int min, int max, v1::Resources& resources) {
  if (min < 1 || min > max || max > kMaxRanks) {
    field.Fail(absl::StrCat("needs a `min` and a `max` with 1 <= min <= max <= ", kMaxRanks,
                            ", as in {min: 4, max: 16} or 4-16"));
  }
  resources.set_gpus(max);
  resources.set_min_gpus(min < max ? min : 0);
}

// A number, `all`, or a range: a block of `min` and `max`, or MIN-MAX.
void ReadGpus(const Field& field, v1::Resources& resources) {
  // A resubmitted job keeps the bound that is not given.
  int max = resources.gpus();
  int min = resources.min_gpus() > 0 ? resources.min_gpus() : max;
  resources.clear_gpus();
  resources.clear_min_gpus();
  resources.set_all_gpus(field.Is("all"));
  if (resources.all_gpus()) return;
  if (field.IsList())
    return field.Fail("must be a number, `all`, or {min: 4, max: 16}; not a list");
  if (field.Is("")) {
    field.ReadKeys({{"min", [&](const Field& f) { min = ReadInt(f, 1, kMaxRanks); }},
                    {"max", [&](const Field& f) { max = ReadInt(f, 1, kMaxRanks); }}});
    return SetGpuRange(field, min, max, resources);
  }
  const std::pair<std::string, std::string> bounds =
      absl::StrSplit(field.Text(), absl::MaxSplits('-', 1));
  if (absl::SimpleAtoi(bounds.first, &min) && absl::SimpleAtoi(bounds.second, &max)) {
    return SetGpuRange(field, min, max, resources);
  }
  resources.set_gpus(ReadInt(field, 0, kMaxRanks));
}

std::string ReadMixModels(const Field& field) {
  if (field.Is("true") || field.Is("yes")) return "always";
  if (field.Is("false") || field.Is("no")) return "never";
  return field.Choice(kMixModes);
}

// Empty for `never`.
std::optional<google::protobuf::Duration> ReadDurationOrNever(const Field& field) {
  if (field.Is("never")) return std::nullopt;
  const std::optional<absl::Duration> duration = ParseDuration(field.Text());
  if (!duration) {
    field.Fail(ProblemWithDuration(field.Text(), Quoted(field.Text())) +
               "; it may also be `never`");
  }
  return ToProto(duration.value_or(absl::ZeroDuration()));
}

void ReadTimeLimit(const Field& field, v1::JobSpec& spec) {
  spec.clear_time_limit();
  if (const auto limit = ReadDurationOrNever(field)) *spec.mutable_time_limit() = *limit;
}

void ReadFallbackAfter(const Field& field, v1::JobSpec& spec) {
  spec.clear_fallback_after();
  if (const auto wait = ReadDurationOrNever(field)) *spec.mutable_fallback_after() = *wait;
  spec.set_never_fall_back(!spec.has_fallback_after());
}

void ReadHangTimeout(const Field& field, v1::JobSpec& spec) {
  spec.clear_hang_timeout();
  if (const auto timeout = ReadDurationOrNever(field)) *spec.mutable_hang_timeout() = *timeout;
  spec.set_never_hung(!spec.has_hang_timeout());
}

void ReadResources(const Field& block, v1::Resources& resources) {
  block.ReadKeys({
      {"gpus", [&](const Field& f) { ReadGpus(f, resources); }},
      {"nodes", [&](const Field& f) { resources.set_nodes(ReadInt(f, 1, kMaxRanks)); }},
      {"procs", [&](const Field& f) { resources.set_procs(ReadInt(f, 1, kMaxRanks)); }},
      {"uneven", [&](const Field& f) { resources.set_uneven(f.Boolean()); }},
      {"gpu_memory", [&](const Field& f) { resources.set_gpu_memory_bytes(f.Bytes()); }},
      {"cpus", [&](const Field& f) { resources.set_cpus(ReadInt(f, 1, kMaxRanks)); }},
      {"memory", [&](const Field& f) { resources.set_memory_bytes(f.Bytes()); }},
      {"disk", [&](const Field& f) { resources.set_disk_bytes(f.Bytes()); }},
      {"vendors",
       [&](const Field& f) {
         resources.clear_vendors();
         for (const auto& vendor : ReadWords(f, {"nvidia", "amd", "intel"})) {
           resources.add_vendors(vendor);
         }
       }},
      {"labels", [&](const Field& f) { ReadMap(f, *resources.mutable_labels()); }},
      {"arch", [&](const Field& f) { ReadArch(f, *resources.mutable_arch()); }},
      {"models", [&](const Field& f) { ReadModels(f, *resources.mutable_models()); }},
      {"exclude_models",
       [&](const Field& f) { ReadModels(f, *resources.mutable_exclude_models()); }},
      {"mix_models", [&](const Field& f) { resources.set_mix_models(ReadMixModels(f)); }},
      {"fp8", [&](const Field& f) { resources.set_fp8(f.Boolean()); }},
  });
}

// The block's keys are the message's fields.
void ReadTrainer(const Field& block, v1::TrainerSpec& trainer) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection* reflection = v1::TrainerSpec::GetReflection();
  std::vector<config::Key> keys;
  for (int i = 0; i < v1::TrainerSpec::descriptor()->field_count(); ++i) {
    const FieldDescriptor* field = v1::TrainerSpec::descriptor()->field(i);
    keys.push_back({field->name(), [=, &trainer](const Field& value) {
                      if (field->name() == "lora_targets") {
                        google::protobuf::RepeatedPtrField<std::string> names;
                        ReadNames(value, names);
                        trainer.set_lora_targets(absl::StrJoin(names, ","));
                      } else if (field->name() == "checkpoint_every") {
                        trainer.set_checkpoint_every(ReadCheckpointEvery(value));
                      } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
                        reflection->SetBool(&trainer, field, value.Boolean());
                      } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
                        reflection->SetString(&trainer, field, value.Text());
                      } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
                        reflection->SetDouble(&trainer, field, value.Number());
                      } else {
                        reflection->SetInt64(&trainer, field, value.Integer(INT64_MIN, INT64_MAX));
                      }
                    }});
  }
  block.ReadKeys(keys);
}

std::vector<std::string> NestedKeys() {
  std::vector<std::string> keys;
  for (const char* key : {"gpus", "nodes", "procs", "gpu_memory", "cpus", "memory", "disk",
                          "vendors", "labels", "mix_models"}) {
    keys.push_back(absl::StrCat("resources.", key));
  }
  for (int i = 0; i < v1::TrainerSpec::descriptor()->field_count(); ++i) {
    keys.push_back(absl::StrCat("trainer.", v1::TrainerSpec::descriptor()->field(i)->name()));
  }
  return keys;
}

}  // namespace

void ReadJob(const Field& root, v1::ParseJobResponse& job) {
  v1::JobSpec& spec = *job.mutable_spec();
  bool has_program = false;
  const auto only_program = [&](const Field& f) {
    if (!std::exchange(has_program, true)) return;
    f.Fail("is one too many: a job has a `command` or a `trainer` block, not both");
  };
  root.ReadKeys(
      {
          {"name", [&](const Field& f) { spec.set_name(f.Text()); }},
          {"command",
           [&](const Field& f) {
             only_program(f);
             ReadCommand(f, *spec.mutable_command());
           }},
          {"resume_command", [&](const Field& f) { ReadResumeCommand(f, spec); }},
          {"trainer",
           [&](const Field& f) {
             only_program(f);
             ReadTrainer(f, *spec.mutable_trainer());
           }},
          {"workdir",
           [&](const Field& f) {
             job.set_workdir(f.Text());
             RefuseUrls("workdir", f);
           }},
          {"fresh_workdir", [&](const Field& f) { spec.set_fresh_workdir(f.Boolean()); }},
          {"inputs",
           [&](const Field& f) {
             spec.clear_inputs();
             ReadList(f, *job.mutable_inputs());
             RefuseUrls("inputs", f);
             if (job.inputs_size() > kMaxPaths) f.Fail("has more than the limit of 64 paths");
             if (std::ranges::count(job.inputs(), "") > 0) f.Fail("has an empty path; remove it");
           }},
          {"mounts", [&](const Field& f) { ReadList(f, *spec.mutable_mounts()); }},
          {"outputs", [&](const Field& f) { ReadList(f, *spec.mutable_outputs()); }},
          {"checkpoint_dir", [&](const Field& f) { spec.set_checkpoint_dir(f.Text()); }},
          {"launch", [&](const Field& f) { ReadLaunch(f, spec); }},
          {"precision_guard",
           [&](const Field& f) {
             // What YAML 1.1 libraries make of an unquoted `off`.
             spec.set_precision_guard(f.Is("false") ? "off" : f.Choice(kGuardModes));
           }},
          {"setup", [&](const Field& f) { ReadSetup(f, spec); }},
          {"image", [&](const Field& f) { spec.set_image(f.Text()); }},
          {"secrets", [&](const Field& f) { ReadNames(f, *spec.mutable_secrets()); }},
          {"after", [&](const Field& f) { ReadNames(f, *spec.mutable_after()); }},
          {"resume_from", [&](const Field& f) { spec.set_resume_from(f.Text()); }},
          {"sweep", [&](const Field& f) { ReadSweep(f, *spec.mutable_sweep()); }},
          {"precision", [&](const Field& f) { ReadPrecision(f, spec); }},
          {"fallback_after", [&](const Field& f) { ReadFallbackAfter(f, spec); }},
          {"repick", [&](const Field& f) { spec.set_repick(f.Choice(kRepickModes)); }},
          {"resources", [&](const Field& f) { ReadResources(f, *spec.mutable_resources()); }},
          {"requires", [&](const Field& f) { ReadRequirements(f, *spec.mutable_requirements()); }},
          {"python_env", [&](const Field& f) { spec.set_python_env(f.Text()); }},
          {"env", [&](const Field& f) { ReadMap(f, *spec.mutable_env()); }},
          {"tags", [&](const Field& f) { ReadMap(f, *spec.mutable_tags()); }},
          {"queue", [&](const Field& f) { spec.set_queue(f.Text()); }},
          {"preemptible", [&](const Field& f) { spec.set_preemptible(f.Boolean()); }},
          {"time_limit", [&](const Field& f) { ReadTimeLimit(f, spec); }},
          {"hang_timeout", [&](const Field& f) { ReadHangTimeout(f, spec); }},
          {"priority",
           [&](const Field& f) { spec.set_priority(ReadInt(f, -kMaxPriority, kMaxPriority)); }},
          {"restarts", [&](const Field& f) { spec.set_restarts(ReadInt(f, 0, kMaxRestarts)); }},
          {"grace", [&](const Field& f) { *spec.mutable_grace() = ToProto(f.Duration()); }},
      },
      /*unsupported=*/{}, NestedKeys());
}

}  // namespace muster
