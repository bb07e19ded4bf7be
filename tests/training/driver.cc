// Lets the Python tests call the trainer's libraries: training-driver ACTION [--FLAG=VALUE]...
// It reads a JSON request and prints a JSON answer.
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "common/training/defaults.h"
#include "common/training/flags.h"
#include "common/training/input_error.h"
#include "common/training/json.h"
#include "common/training/model_config.h"
#include "trainer/data/dataset/dataset.h"
#include "trainer/data/hub/model_source.h"

namespace muster {
namespace {

using List = JsonValue::List;
using Members = JsonValue::Members;

template <typename As, typename T>
List ListOf(const std::vector<T>& values) {
  List list;
  list.reserve(values.size());
  for (const T& value : values) list.emplace_back(static_cast<As>(value));
  return list;
}

// Answers each of a list of cases, with {"error": message} for one that is refused.
template <typename Answer>
List ForEach(const JsonValue& cases, Answer answer) {
  List answers;
  for (const JsonValue& one : *cases.list()) {
    try {
      answers.emplace_back(answer(one));
    } catch (const InputError& error) {
      answers.emplace_back(Members{{"error", error.what()}});
    }
  }
  return answers;
}

Members DescribeConfig(const JsonValue& json) {
  const ModelConfig config = ParseModelConfig(json.string() ? *json.string() : json.Dump());
  return {{"parameters", config.Parameters()},
          {"max_positions", config.max_positions},
          {"windows", ListOf<int64_t>(config.windows)},
          {"attention_scales", ListOf<double>(config.attention_scales)},
          {"inverse_frequencies", ListOf<double>(config.rope.inverse_frequencies)},
          {"rope_scale", config.rope.scale},
          {"overflows_in_fp16", OverflowsInFp16(config)}};
}

List Tokenize(const Tokenizer& tokenizer, const JsonValue& texts) {
  return ForEach(texts, [&](const JsonValue& text) {
    const std::vector<Token> tokens = tokenizer.Encode(*text.string());
    return Members{{"ids", ListOf<int64_t>(tokens)}, {"decoded", tokenizer.Decode(tokens)}};
  });
}

Members DescribeBatch(const Batch& batch) {
  List documents;
  for (const Document& document : batch.documents) {
    documents.emplace_back(List{document.start, document.length});
  }
  return {{"rows", batch.rows},
          {"length", batch.length},
          {"inputs", ListOf<int64_t>(batch.inputs)},
          {"targets", ListOf<int64_t>(batch.targets)},
          {"positions", ListOf<int64_t>(batch.positions)},
          {"documents", documents},
          {"token_count", batch.token_count},
          {"target_count", batch.target_count}};
}

// The request may have `threads`, and `rows`, a list of [first, count], in place of the first
// epoch.
Members DescribeData(const TrainerOptions& options, const TextEncoder& encoder,
                     const JsonValue& request) {
  const auto data = Dataset::Open(
      options, encoder, {.threads = static_cast<int>(request["threads"].number().value_or(2))});
  const JsonValue runs = request["rows"].has_value()
                             ? request["rows"]
                             : List{JsonValue(List{int64_t{0}, data->rows_per_epoch()})};
  const auto describe = [&](const JsonValue& run) {
    const Rows rows = {*run.list()->at(0).integer(), *run.list()->at(1).integer()};
    Members batch = DescribeBatch(data->TrainingBatch(rows));
    const Dataset::Counts counts = data->TrainingCounts(rows);
    batch.emplace_back("counts", List{counts.tokens, counts.targets});
    return batch;
  };
  return {{"rows_per_epoch", data->rows_per_epoch()},
          {"steps", TotalSteps(options, data->rows_per_epoch())},
          {"fingerprint", std::to_string(data->fingerprint())},
          {"notes", ListOf<std::string>(data->notes())},
          {"training", ForEach(runs, describe)},
          {"validation", DescribeBatch(data->ValidationBatch({0, data->validation_rows()}))}};
}

JsonValue Run(std::string_view action, std::span<const std::string_view> flags,
              const JsonValue& request) {
  if (action == "configs") return ForEach(request, DescribeConfig);
  if (action == "tokenizers") {
    return ForEach(request["tokenizers"], [&](const JsonValue& file) {
      return Tokenize(*Tokenizer::FromJson(file), request["texts"]);
    });
  }
  if (action == "templates") {
    return ForEach(request, [](const JsonValue& one) {
      return ChatTemplate(*one["template"].string()).Render(*one.members());
    });
  }

  const TrainerOptions options = ParseTrainerFlags(flags);
  if (options.is_tiny()) return DescribeData(options, TextEncoder(), request);
  const auto source = ModelSource::Open(
      options, {.report = [](std::string_view line) { std::cerr << line << "\n"; }});
  const ModelConfig config = ParseModelConfig(source->ConfigText());
  const TextEncoder encoder(*source, config);
  if (action == "tokenize") return Tokenize(encoder.tokenizer(), request);
  if (action == "data") return DescribeData(ResolveOptions(options, config), encoder, request);
  return Members{{"weights", ListOf<std::string>(source->Weights())},
                 {"tokenizer_files", ListOf<std::string>(source->TokenizerFiles())},
                 {"repository", source->repository()},
                 {"commit", source->commit()}};
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  try {
    const std::vector<std::string_view> flags(argv + 2, argv + argc);
    const std::string request(std::istreambuf_iterator<char>(std::cin), {});
    std::cout
        << muster::Run(argv[1], flags, muster::JsonValue::Parse(request, "the request")).Dump();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return dynamic_cast<const muster::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
