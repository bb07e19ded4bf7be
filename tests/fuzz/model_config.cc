// JSON as the trainer reads it, and a model's config.json.
#include "common/training/input_error.h"
#include "common/training/json.h"
#include "tests/fuzz/fuzz.h"
#include "trainer/models/families.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  try {
    const std::string dumped = DumpJson(ParseJson(input, "config.json"));
    Expect(DumpJson(ParseJson(dumped, "its dump")) == dumped);
    Expect(ParseModelConfig(input).Parameters() > 0);
  } catch (const InputError&) {
    return;
  }
}

}  // namespace muster::fuzz
