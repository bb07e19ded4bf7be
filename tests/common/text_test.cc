#include <gmock/gmock.h>

#include <random>

#include "common/config/document.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster {
namespace {

using testing::HasSubstr;

TEST(Units, Bytes) {
  EXPECT_EQ(ParseBytes("16GiB"), 16 * kGiB);
  EXPECT_EQ(ParseBytes("16 gb"), 16'000'000'000);
  EXPECT_EQ(ParseBytes("1.5G"), 3 * kGiB / 2);
  for (const char* bad : {"16", "-1GiB", "GiB", "1e30TiB", "nan GiB"}) {
    EXPECT_EQ(ParseBytes(bad), std::nullopt) << bad;
  }
  EXPECT_EQ(FormatBytes(3 * kMiB / 2), "1.5 MiB");
}

TEST(Units, Durations) {
  EXPECT_EQ(ParseDuration("1h30m"), absl::Minutes(90));
  EXPECT_EQ(ParseDuration("2d"), absl::Hours(48));
  EXPECT_EQ(ParseDuration("45"), absl::Seconds(45));
  for (const char* bad : {"-1s", "inf", "", "soon"}) {
    EXPECT_EQ(ParseDuration(bad), std::nullopt) << bad;
  }
  EXPECT_EQ(FormatElapsed(absl::Seconds(187)), "3m07s");
}

TEST(Printable, SpellsOutWhatCouldDriveATerminal) {
  EXPECT_EQ(Printable("é\033[2J\n\xff"), "é\\x1b[2J\\x0a\\xff");
}

TEST(Nearest, FindsTheIntendedKey) {
  EXPECT_EQ(Nearest("Presicion", {"priority", "precision", "procs"}), "precision");
}

TEST(Yaml, RefusesWhatWouldLoseASetting) {
  EXPECT_THAT(config::ParseYaml("a: 1\na: 2\n", "f").status().message(), HasSubstr("line 2"));
  EXPECT_FALSE(config::ParseYaml("a: 1\n---\nb: 2\n", "f").ok());
}

TEST(Yaml, ComesToAnEndOnAnyMixOfItsMarks) {
  EXPECT_THAT(config::ParseYaml("{\"a\": 1}\n,", "f").status().message(), HasSubstr("line 2"));
  EXPECT_FALSE(config::ParseYamlFlag("\"a\",\"b\"", "--set").ok());
  constexpr std::string_view kPieces[] = {",",   "[",  "]", "{", "}",  ": ",    "- ",
                                          "? ",  "\n", " ", "a", "\"", "---\n", "...\n",
                                          "&a ", "*a", "!", "|", "%",  "#"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable on purpose.
  for (int i = 0; i < 20'000; ++i) {
    std::string text;
    for (unsigned count = random() % 8; count > 0; --count)
      text += kPieces[random() % std::size(kPieces)];
    const absl::Status status = config::ParseYaml(text, "f").status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << text;
  }
}

TEST(Yaml, RefusesBombsQuickly) {
  std::string aliases = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 60; ++i) {
    absl::StrAppend(&aliases, "a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
  }
  EXPECT_FALSE(config::ParseYaml(aliases, "f").ok());
  EXPECT_FALSE(config::ParseYaml(std::string(100'000, '['), "f").ok());
}

}  // namespace
}  // namespace muster
