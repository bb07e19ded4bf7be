#include "trainer/text.h"

#include <gtest/gtest.h>

#include <string>
#include <utility>

namespace muster {
namespace {

TEST(Printable, KeepsTextAndEscapesTheRest) {
  const std::pair<std::string, std::string> cases[] = {
      {"a\tb\n", "a\tb\n"},
      {"é 漢 🙂", "é 漢 🙂"},
      {"\x1B[2J\r\x7F", R"(\x1b[2J\x0d\x7f)"},
      {"\xC2\x9B", R"(\xc2\x9b)"},                  // A C1 control.
      {"\xE6\xBC", R"(\xe6\xbc)"},                  // Cut short.
      {"\xC0\xAF", R"(\xc0\xaf)"},                  // Overlong.
      {"\xED\xA0\x80", R"(\xed\xa0\x80)"},          // A surrogate.
      {"\xF4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},  // Beyond Unicode.
  };
  for (const auto& [bytes, want] : cases) EXPECT_EQ(Printable(bytes), want);
}

}  // namespace
}  // namespace muster
