// A model's chat template.
#include "trainer/data/chat/chat_template.h"

#include "common/training/input_error.h"
#include "common/training/json.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  static const Json variables = ParseJson(R"({
      "messages": [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "é?"},
                   {"role": "assistant", "content": null, "tool_calls": [{"name": "f", "n": 1.5}]}],
      "eos_token": "</s>", "add_generation_prompt": true, "n": 9223372036854775807})",
                                          "the variables");
  try {
    ChatTemplate(input).Render(variables);
  } catch (const InputError&) {
    return;
  }
}

}  // namespace muster::fuzz
