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
#include "trainer/data/dataset/dataset.h"
#include "trainer/data/hub/model_source.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

// Answers each of a list of cases, with {"error": message} for one that is refused.
template <typename Answer>
Json ForEach(const Json& cases, Answer answer) {
  Json answers = Json::array();
  for (const Json& one : cases) {
    try {
      answers.push_back(answer(one));
    } catch (const InputError& error) {
      answers.push_back(Json{{"error", error.what()}});
    }
  }
  return answers;
}

Json DescribeConfig(const Json& json) {
  const ModelConfig config = ParseModelConfig(json.is_string() ? *StringIn(json) : DumpJson(json));
  return {{"parameters", config.Parameters()},
          {"max_positions", config.max_positions},
          {"windows", config.windows},
          {"attention_scales", config.attention_scales},
          {"inverse_frequencies", config.rope.inverse_frequencies},
          {"rope_scale", config.rope.scale},
          {"overflows_in_fp16", config.overflows_in_fp16}};
}

Json Tokenize(const Tokenizer& tokenizer, const Json& texts) {
  return ForEach(texts, [&](const Json& text) {
    const std::vector<Token> tokens = tokenizer.Encode(*StringIn(text));
    return Json{{"ids", tokens}, {"decoded", tokenizer.Decode(tokens)}};
  });
}

Json DescribeBatch(const Batch& batch) {
  Json documents = Json::array();
  for (const Document& document : batch.documents) {
    documents.push_back({document.start, document.length});
  }
  return {{"rows", batch.rows},
          {"length", batch.length},
          {"inputs", batch.inputs},
          {"targets", batch.targets},
          {"positions", batch.positions},
          {"documents", documents},
          {"token_count", batch.token_count},
          {"target_count", batch.target_count}};
}

// The request may have `threads`, and `rows`, a list of [first, count], in place of the first
// epoch.
Json DescribeData(const TrainerOptions& options, const TextEncoder& encoder, const Json& request) {
  const Json& threads = FieldOf(request, "threads");
  const auto data =
      Dataset::Open(options, encoder, {.threads = threads.is_null() ? 2 : threads.get<int>()});
  Json runs = FieldOf(request, "rows");
  if (runs.is_null()) runs.push_back({0, data->rows_per_epoch()});
  const auto describe = [&](const Json& run) {
    const Rows rows = {run.at(0).get<int64_t>(), run.at(1).get<int64_t>()};
    Json batch = DescribeBatch(data->TrainingBatch(rows));
    const Dataset::Counts counts = data->TrainingCounts(rows);
    batch["counts"] = {counts.tokens, counts.targets};
    return batch;
  };
  return {{"rows_per_epoch", data->rows_per_epoch()},
          {"steps", TotalSteps(options, data->rows_per_epoch())},
          {"fingerprint", std::to_string(data->fingerprint())},
          {"notes", data->notes()},
          {"training", ForEach(runs, describe)},
          {"validation", DescribeBatch(data->ValidationBatch({0, data->validation_rows()}))}};
}

Json Run(std::string_view action, std::span<const std::string_view> flags, const Json& request) {
  if (action == "configs") return ForEach(request, DescribeConfig);
  if (action == "tokenizers") {
    return ForEach(request["tokenizers"], [&](const Json& file) {
      return Tokenize(*Tokenizer::FromJson(file), request["texts"]);
    });
  }
  if (action == "templates") {
    return ForEach(request, [](const Json& one) {
      return ChatTemplate(*StringIn(one.at("template"))).Render(one);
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
  return Json{{"weights", source->Weights()},
              {"tokenizer_files", source->TokenizerFiles()},
              {"repository", source->repository()},
              {"commit", source->commit()}};
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  try {
    const std::vector<std::string_view> flags(argv + 2, argv + argc);
    const std::string request(std::istreambuf_iterator<char>(std::cin), {});
    std::cout << muster::DumpJson(
        muster::Run(argv[1], flags, muster::ParseJson(request, "the request")));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return dynamic_cast<const muster::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
