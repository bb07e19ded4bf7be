#include "coordinator/core/spec/read.h"

#include <algorithm>
#include <set>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/urls.h"
#include "common/precision/precision.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/spec/check.h"
#include "coordinator/core/spec/keys.h"
#include "coordinator/core/spec/sweep.h"

namespace muster {
namespace {

using config::Field;
using google::protobuf::DownCastMessage;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Texts = std::vector<std::string>;

// Aliases can repeat one long text of many words, each of which would take far more memory than
// its letters. No list may be this long, so reading stops here and the list's own limit speaks.
constexpr size_t kMaxWordsRead = 4096;

Texts ReadItems(const Field& value) {
  Texts texts;
  for (const Field& item : value.Items()) texts.push_back(item.Text());
  return texts;
}

// Cuts each item of a list at `separator`, and lets `add` take the pieces.
template <typename Separator>
Texts ReadPieces(const Field& value, const Separator& separator,
                 absl::FunctionRef<void(const Field& item, std::string_view piece, Texts&)> add) {
  Texts texts;
  for (const Field& item : value.Items()) {
    const std::string text = item.Text();
    for (const std::string_view piece : absl::StrSplit(text, separator)) {
      add(item, piece, texts);
      if (texts.size() > kMaxWordsRead) return texts;
    }
  }
  return texts;
}

// Repeats are dropped.
Texts ReadNames(const Field& value) {
  std::set<std::string> seen;
  return ReadPieces(value, absl::ByAnyChar(", "), [&](auto&, std::string_view name, Texts& names) {
    if (!name.empty() && seen.emplace(name).second) names.emplace_back(name);
  });
}

Texts ReadChoices(const Field& value, const SpecKey& key) {
  const bool is_precision = key.rules.format() == v1::KEY_FORMAT_PRECISION;
  std::vector<std::string_view> known = key.Choices();
  if (is_precision) known.emplace_back("auto");
  const auto add = [&](const Field& item, std::string_view piece, Texts& words) {
    if (piece.empty()) return;
    const std::string& word =
        words.emplace_back(absl::AsciiStrToLower(is_precision ? UsualPrecisionName(piece) : piece));
    if (std::ranges::count(known, word) > 0) return;
    item.Fail(absl::StrCat("must list ", Alternatives(known), ", not ", Quoted(word),
                           "; did you mean `", Nearest(word, known), "`?"));
  };
  Texts words = ReadPieces(value, absl::ByAnyChar(", "), add);
  if (words.empty()) value.Fail("is empty; list " + Alternatives(known));
  if (words.size() > kMaxWordsRead) {
    value.Fail(absl::StrCat("is too long; list each of ", Alternatives(known), " at most once"));
  }
  if (is_precision && words == Texts{"auto"}) words.assign(known.begin(), known.end() - 1);
  return words;
}

// Checked here too, so that a refusal has the line of the item and not that of the list.
void AddChecked(const Field& item, const SpecKey& key, std::string_view text, Texts& texts) {
  if (const auto problem = ProblemWithText(key, text)) item.Fail(*problem);
  texts.emplace_back(text);
}

// Each item is a line or, pasted from a requirements file, several lines with comments.
Texts ReadPackages(const Field& value, const SpecKey& key) {
  return ReadPieces(value, '\n', [&](const Field& item, std::string_view written, Texts& lines) {
    std::string line(absl::StripAsciiWhitespace(written.substr(0, written.find('#'))));
    if (line.empty()) return;
    // Without a name, as in `python: ">=3.10"`, it is about the interpreter.
    if (line.find_first_not_of("0123456789.") == std::string::npos) line.insert(0, ">=");
    if (line.find_first_of("<>=!~") == 0) {
      if (!lines.empty()) {
        item.Fail(absl::StrCat("has ", Quoted(written), " without a package's name; ",
                               "put quotes around a requirement that holds a comma"));
      }
      line.insert(0, "python");
    }
    AddChecked(item, key, line, lines);
  });
}

Texts ReadList(const Field& value, const SpecKey& key) {
  if (!key.rules.choices().empty()) return ReadChoices(value, key);
  switch (key.rules.format()) {
    case v1::KEY_FORMAT_NAME:
    case v1::KEY_FORMAT_VARIABLE:
      return ReadNames(value);
    case v1::KEY_FORMAT_PACKAGE:
      return ReadPackages(value, key);
    case v1::KEY_FORMAT_GPU_MODEL:
      return ReadPieces(value, ',', [&](const Field& item, std::string_view model, Texts& models) {
        AddChecked(item, key, absl::StripAsciiWhitespace(model), models);
      });
    default:
      return ReadItems(value);
  }
}

// A list of bounds is the same as one text with commas between them.
std::string ReadBounds(const Field& value) {
  std::string text = absl::StrJoin(ReadItems(value), ",");
  // YAML takes an unquoted `!=12.0` for a tag, which leaves nothing.
  if (text.empty()) value.Fail(R"(is empty; give a bound in quotes, such as ">=8.0")");
  return text;
}

std::string ReadText(const Field& value, const SpecKey& key) {
  for (const std::string_view pair :
       absl::StrSplit(key.rules.spellings(), ' ', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string> spelling = absl::StrSplit(pair, '=');
    if (value.Is(spelling.first)) return spelling.second;
  }
  if (!key.rules.choices().empty()) return value.Choice(key.Choices());
  switch (key.rules.format()) {
    case v1::KEY_FORMAT_WORDS:
      return absl::StrJoin(ReadNames(value), ",");
    case v1::KEY_FORMAT_SCRIPT:
      return std::string(absl::StripAsciiWhitespace(absl::StrJoin(ReadItems(value), "\n")));
    case v1::KEY_FORMAT_VERSION_BOUNDS:
      return ReadBounds(value);
    default:
      return value.Text();
  }
}

bool IsTextOrList(const Field& value) { return value.IsList() || !value.Is(""); }

// Adds to the entries that a resubmitted job has.
void ReadMap(const Field& value, const SpecKey& key, Message& block) {
  std::map<std::string, std::string> entries;
  if (key.rules.format() != v1::KEY_FORMAT_ARCHITECTURES) {
    entries = value.TextMap();
  } else if (IsTextOrList(value)) {
    value.Fail(R"(is given per vendor, as in {nvidia: ">=8.0", amd: [gfx90a, gfx942]})");
  } else {
    std::vector<config::Key> vendors;
    for (const char* vendor : {"nvidia", "amd", "intel"}) {
      vendors.push_back({vendor, [&, vendor](const Field& f) { entries[vendor] = ReadBounds(f); }});
    }
    value.ReadKeys(vendors);
  }
  entries.merge(key.EntriesIn(block));
  block.GetReflection()->ClearField(&block, key.field);
  for (const auto& [name, text] : entries) {
    Message* entry = block.GetReflection()->AddMessage(&block, key.field);
    entry->GetReflection()->SetString(entry, key.field->message_type()->map_key(), name);
    entry->GetReflection()->SetString(entry, key.field->message_type()->map_value(), text);
  }
}

template <typename Value>
Value& MutableValue(const SpecKey& key, Message& block) {
  return DownCastMessage<Value>(*block.GetReflection()->MutableMessage(&block, key.field));
}

void ReadCommand(const Field& value, const SpecKey& key, Message& block) {
  block.GetReflection()->ClearField(&block, key.field);
  // An empty text removes an optional one, of a job file or of a job that is resubmitted.
  const bool is_optional = key.field->real_containing_oneof() == nullptr;
  if (is_optional && !value.IsList() && value.Text().empty()) return;
  auto& command = MutableValue<v1::Command>(key, block);
  if (!value.IsList()) return command.set_shell(value.Text());
  for (const Field& item : value.Items()) command.add_args(item.Text());
}

void ReadDurationOrNever(const Field& value, const SpecKey& key, Message& block) {
  block.GetReflection()->ClearField(&block, key.field);
  if (const auto* never = block.GetDescriptor()->FindFieldByName(key.rules.never_field())) {
    block.GetReflection()->SetBool(&block, never, value.Is("never"));
  }
  if (value.Is("never")) return;
  const std::string text = value.Text();
  if (const std::optional<absl::Duration> duration = ParseDuration(text)) {
    MutableValue<google::protobuf::Duration>(key, block) = ToProto(*duration);
  } else {
    value.Fail(ProblemWithDuration(text, Quoted(text)) + "; it may also be `never`");
  }
}

// A number, `all`, or a range: a block of `min` and `max`, or MIN-MAX.
void ReadGpuCount(const Field& value, const SpecKey& key, v1::Resources& resources) {
  const int64_t limit = key.IntegerRange().second;
  // A resubmitted job keeps the bound that is not given.
  int64_t max = resources.gpus();
  int64_t min = resources.min_gpus() > 0 ? resources.min_gpus() : max;
  resources.clear_gpus();
  resources.clear_min_gpus();
  resources.set_all_gpus(value.Is("all"));
  if (resources.all_gpus()) return;
  if (value.IsList()) {
    return value.Fail("must be a number, `all`, or {min: 4, max: 16}; not a list");
  }
  if (value.Is("")) {
    value.ReadKeys({{"min", [&](const Field& f) { min = f.Integer(1, limit); }},
                    {"max", [&](const Field& f) { max = f.Integer(1, limit); }}});
  } else {
    const std::pair<std::string, std::string> bounds =
        absl::StrSplit(value.Text(), absl::MaxSplits('-', 1));
    if (!absl::SimpleAtoi(bounds.first, &min) || !absl::SimpleAtoi(bounds.second, &max)) {
      return resources.set_gpus(static_cast<int>(value.Integer(0, limit)));
    }
  }
  if (min < 1 || min > max || max > limit) {
    return value.Fail(absl::StrCat("needs a `min` and a `max` with 1 <= min <= max <= ", limit,
                                   ", as in {min: 4, max: 16} or 4-16"));
  }
  resources.set_gpus(static_cast<int>(max));
  resources.set_min_gpus(static_cast<int>(min < max ? min : 0));
}

void ReadSweep(const Field& block, v1::Sweep& sweep) {
  for (const auto& [key, value] : block.Entries()) {
    const std::string word = config::CanonicalKey(key);
    if (word == "max_running") {
      sweep.set_max_running(static_cast<int>(value.Integer(1, kMaxSweepJobs)));
    } else if (!value.IsList()) {
      value.Fail("must be a list of values, as in LR: [1e-3, 1e-4]; the cap is `max_running`");
    } else {
      v1::SweepAxis& axis = *sweep.add_axes();
      axis.set_name(word.starts_with("trainer.") ? word : key);
      for (const Field& item : value.Items()) axis.add_values(item.Text());
    }
  }
}

// The client resolves these paths, so the spec never holds them as they were written. It has only
// the inputs in buckets.
void ReadClientPaths(const Field& value, const SpecKey& key, v1::ParseJobResponse& job) {
  const bool is_workdir = key.rules.format() == v1::KEY_FORMAT_WORKDIR;
  const Texts paths = is_workdir ? Texts{value.Text()} : ReadItems(value);
  for (const std::string& path : paths) {
    if (!is_workdir && IsBucketUrl(path)) continue;
    if (const auto problem = ProblemWithUrl(key.name, path)) value.Fail(*problem);
  }
  if (is_workdir) return job.set_workdir(paths.front());
  if (const auto problem = ProblemWithCount(key, std::ssize(paths))) value.Fail(*problem);
  if (std::ranges::count(paths, "") > 0) value.Fail("has an empty path; remove it");
  job.mutable_spec()->clear_inputs();
  job.clear_inputs();
  for (const std::string& path : paths) {
    if (!IsBucketUrl(path)) {
      job.add_inputs(path);
    } else if (const absl::StatusOr<BucketUrl> url = ParseBucketUrl(path); url.ok()) {
      *job.mutable_spec()->add_inputs() = InputAt(*url);
    } else {
      value.Fail(std::string(url.status().message()));
    }
  }
}

void ReadByType(const Field& value, const SpecKey& key, Message& block) {
  const google::protobuf::Reflection& fields = *block.GetReflection();
  if (key.field->is_map()) return ReadMap(value, key, block);
  if (key.field->is_repeated()) {
    fields.ClearField(&block, key.field);
    for (std::string& text : ReadList(value, key)) {
      fields.AddString(&block, key.field, std::move(text));
    }
    return;
  }
  const auto integer = [&] {
    const auto [least, most] = key.IntegerRange();
    return value.Integer(least, most);
  };
  switch (key.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return fields.SetBool(&block, key.field, value.Boolean());
    case FieldDescriptor::CPPTYPE_INT32:
      return fields.SetInt32(&block, key.field, static_cast<int32_t>(integer()));
    case FieldDescriptor::CPPTYPE_INT64:
      return fields.SetInt64(&block, key.field, integer());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return fields.SetDouble(&block, key.field, value.Number());
    case FieldDescriptor::CPPTYPE_STRING:
      return fields.SetString(&block, key.field, ReadText(value, key));
    default:
      MutableValue<google::protobuf::Duration>(key, block) = ToProto(value.Duration());
  }
}

void ReadBlock(const Field& value, Message& block, v1::ParseJobResponse& job,
               const Texts& nested_keys = {});

void ReadKey(const Field& value, const SpecKey& key, Message& block, v1::ParseJobResponse& job) {
  if (key.IsBlock()) {
    if (IsTextOrList(value) && !key.rules.advice().empty()) {
      value.Fail(key.WithAdvice("must be a block of keys"));
    }
    return ReadBlock(value, *block.GetReflection()->MutableMessage(&block, key.field), job);
  }
  switch (key.rules.format()) {
    case v1::KEY_FORMAT_SIZE:
      return block.GetReflection()->SetInt64(&block, key.field, value.Bytes());
    case v1::KEY_FORMAT_DURATION_OR_NEVER:
      return ReadDurationOrNever(value, key, block);
    case v1::KEY_FORMAT_COMMAND:
      return ReadCommand(value, key, block);
    case v1::KEY_FORMAT_GPU_COUNT:
      return ReadGpuCount(value, key, DownCastMessage<v1::Resources>(block));
    case v1::KEY_FORMAT_SWEEP:
      return ReadSweep(value, MutableValue<v1::Sweep>(key, block));
    case v1::KEY_FORMAT_WORKDIR:
    case v1::KEY_FORMAT_INPUT:
      return ReadClientPaths(value, key, job);
    default:
      return ReadByType(value, key, block);
  }
}

void ReadBlock(const Field& value, Message& block, v1::ParseJobResponse& job,
               const Texts& nested_keys) {
  bool has_program = false;
  std::vector<config::Key> keys;
  for (const SpecKey& key : KeysOf(*block.GetDescriptor())) {
    const auto read = [&, key](const Field& field) {
      if (key.field->real_containing_oneof() != nullptr && std::exchange(has_program, true)) {
        field.Fail("is one too many: a job has a `command` or a `trainer` block, not both");
      }
      ReadKey(field, key, block, job);
    };
    keys.push_back({key.name, read});
  }
  value.ReadKeys(keys, nested_keys);
}

}  // namespace

void ReadJob(const Field& root, v1::ParseJobResponse& job) {
  Texts nested_keys;
  ForEachKey(job.spec(), [&](const std::string& path, const SpecKey& key, const Message&) {
    if (path != key.name) nested_keys.push_back(path);
  });
  // So that a stray `memory` is taken for `resources.memory`, and not for the trainer's.
  std::ranges::sort(nested_keys);
  ReadBlock(root, *job.mutable_spec(), job, nested_keys);
}

void FillInKeyDefaults(v1::JobSpec& spec) {
  config::Document defaults = *config::Document::Parse("", "job.proto");
  ForEachKey(spec, [&](const std::string& path, const SpecKey& key, const Message& block) {
    const std::string& text = key.rules.default_value();
    if (text.empty() || key.IsTrainerOption() || key.IsSetIn(block)) return;
    const Texts keys = absl::StrSplit(path, '.');
    defaults.Set(keys, {.kind = config::Value::Kind::kText, .text = text});
  });
  v1::ParseJobResponse no_paths;
  ReadBlock(defaults.root(), spec, no_paths);
  CHECK_OK(defaults.status());
}

}  // namespace muster
