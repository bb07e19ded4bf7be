#include "trainer/data/tokenizer/normalizer.h"

#include "trainer/data/tokenizer/regex.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster {

Normalizer::Normalizer(const JsonFields& tokenizer) {
  if (tokenizer.Has("normalizer")) Add(tokenizer.Object("normalizer"));
}

void Normalizer::Add(const JsonFields& step) {
  constexpr size_t kMostSteps = 16;
  if (steps_.size() == kMostSteps) step.Fail("type", "is one of more than 16 normalizers");
  const std::string type = step.Text("type");
  if (type == "Sequence") {
    for (const Json& part : step.List("normalizers")) Add(step.Element("normalizers", part));
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.emplace_back([type](std::string_view text, bool) {
      return Normalized(text, type.ends_with('C'), type.starts_with("NFK"));
    });
  } else if (type == "Prepend") {
    steps_.emplace_back([prefix = step.Text("prepend")](std::string_view text, bool continues) {
      return (continues || text.empty() ? "" : prefix) + std::string(text);
    });
  } else if (type == "Replace") {
    steps_.emplace_back([regex = Regex::FromPatternField(step), content = step.Text("content")](
                            std::string_view text, bool) {
      std::string result;
      size_t done = 0;
      while (const auto match = regex.Find(text, done)) {
        result.append(text.substr(done, match->start - done)).append(content);
        done = match->end;
      }
      return result.append(text.substr(done));
    });
  } else {
    step.Refuse("type",
                "choose a model that normalizes by NFC, NFD, NFKC, NFKD, Prepend or Replace");
  }
}

std::string Normalizer::Apply(std::string_view text, bool is_continuation) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result, is_continuation);
  return result;
}

}  // namespace muster
