// A tokenizer.json, then a text.
#include "trainer/data/tokenizer/tokenizer.h"

#include "common/text/printable.h"
#include "common/training/input_error.h"
#include "common/training/json.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  const auto [json, text] = Parts<2>(input);
  try {
    const auto tokenizer = Tokenizer::FromJson(ParseJson(json, "tokenizer.json"));
    const std::vector<Token> tokens = tokenizer->Encode(text.substr(0, ValidUtf8Prefix(text)));
    for (const Token token : tokens) Expect(token >= 0 && token < tokenizer->size());
    tokenizer->Decode(tokens);
  } catch (const InputError&) {
    return;
  }
}

}  // namespace muster::fuzz
