#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_join.h"
#include "common/config/document.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/variables.h"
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

TEST(Units, SlurmTimes) {
  const std::pair<const char*, const char*> cases[] = {
      {"24:00:00", "24h"},        {" 1:02:03 ", "1h2m3s"}, {"168:00:00", "7d"},
      {"00:90:00", "90m"},        {"2-12", "60h"},         {"1-00:30", "1d30m"},
      {"3-04:05:06", "3d4h5m6s"}, {"0-48:00:00", "2d"}};
  for (const auto& [text, same] : cases)
    EXPECT_EQ(ParseDuration(text), *ParseDuration(same)) << text;
  for (const char* bad : {"12:30", "1:60:00", "1-24", "1:2:3:4", "1::2", "1-", "-1:00:00", "1:2-3",
                          "1:+2:3", "2025-03-01", "99999999999:00:00"}) {
    EXPECT_EQ(ParseDuration(bad), std::nullopt) << bad;
  }
  EXPECT_THAT(ProblemWithDuration("12:30", "that"), HasSubstr("write 12h30m or 12m30s"));
}

TEST(Variables, AreFoundByTheirWholeNames) {
  std::string marked;
  for (const TextPiece& piece : SplitAtVariables("$A1/${b.c}x$$D$E.f ${G:-1} ${H $")) {
    marked += piece.variable.empty() ? piece.written : absl::StrCat("<", piece.variable, ">");
  }
  EXPECT_EQ(marked, "<A1>/<b.c>x$$D<E>.f ${G:-1} ${H $");
}

TEST(PrintableText, KeepsTextAndItsLayoutAndSpellsOutTheRest) {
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
  for (const auto& [bytes, want] : cases) EXPECT_EQ(PrintableText(bytes), want);
}

TEST(Nearest, FindsTheIntendedKey) {
  EXPECT_EQ(Nearest("Presicion", {"priority", "precision", "procs"}), "precision");
}

TEST(Yaml, RefusesWhatWouldLoseASetting) {
  EXPECT_THAT(config::ParseYaml("a: 1\na: 2\n", "f").status().message(), HasSubstr("line 2"));
  EXPECT_FALSE(config::ParseYaml("a: 1\n---\nb: 2\n", "f").ok());
}

std::string Flat(const config::Value& value) {
  if (value.kind != config::Value::Kind::kMap) return value.text;
  const auto entry = [](std::string* out, const config::Value& child) {
    absl::StrAppend(out, child.key, "=", Flat(child));
  };
  return absl::StrCat("(", absl::StrJoin(value.children, " ", entry), ")");
}

TEST(Yaml, MergesKeys) {
  const std::string anchors = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2, z: 2}\nc: ";
  const std::pair<const char*, const char*> cases[] = {
      {"{<<: *a}", "(x=1 y=1)"},
      {"{x: 0, <<: *a, w: 0}", "(x=0 y=1 w=0)"},
      {"{<<: *a, x: }", "(y=1 x=)"},
      {"{<<: *b}", "(x=1 y=2 z=2)"},
      {"{<<: [*a, *b, {w: 3}]}", "(x=1 y=1 z=2 w=3)"},
      {"{<<: {k: *a}, k: {w: 0}}", "(k=(w=0))"},
      {"{!!merge <<: *a}", "(x=1 y=1)"},
      {"{'<<': text}", "(<<=text)"},
  };
  for (const auto& [text, flat] : cases) {
    const absl::StatusOr<config::Value> root = config::ParseYaml(anchors + text, "f");
    ASSERT_TRUE(root.ok()) << text << root.status();
    EXPECT_EQ(Flat(root->children.back()), flat) << text;
  }
  for (const char* bad : {"{<<: 1}", "{<<: }", "{<<: [[*a]]}", "{<<: *a, <<: *b}", "&c {<<: *c}"}) {
    EXPECT_THAT(config::ParseYaml(anchors + bad, "f").status().message(), HasSubstr("line 3"))
        << bad;
  }
}

TEST(Yaml, PassesOverTemplatesButNotMisspelledKeys) {
  const auto is_read = [](std::string_view text) {
    absl::StatusOr<config::Document> document = config::Document::Parse(text, "f");
    document->root().ReadKeys({{"env", [](const config::Field& /*field*/) {}}});
    return document->status().ok();
  };
  EXPECT_TRUE(is_read("x-any: 1\n"));
  EXPECT_TRUE(is_read("base: &b\n  env: 1\n<<: *b\n"));
  EXPECT_FALSE(is_read("base: &b {env: 1}\n"));
  EXPECT_FALSE(is_read("x-b: &b {A: 1}\nenv: {<<: *b}\nevn: *b\n"));
  EXPECT_FALSE(is_read("<<: {evn: 1}\n"));
}

TEST(Yaml, ComesToAnEndOnAnyMixOfItsMarks) {
  EXPECT_THAT(config::ParseYaml("{\"a\": 1}\n,", "f").status().message(), HasSubstr("line 2"));
  EXPECT_FALSE(config::ParseYamlFlag("\"a\",\"b\"", "--set").ok());
  constexpr std::string_view kPieces[] = {",",   "[",  "]", "{", "}",  ": ",    "- ",
                                          "? ",  "\n", " ", "a", "\"", "---\n", "...\n",
                                          "&a ", "*a", "!", "|", "%",  "#",     "<<: "};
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
  std::string merges = "a0: &a0 {}\n";
  for (int i = 1; i < 60; ++i) {
    absl::StrAppend(&merges, "a", i, ": &a", i, " {<<: [*a", i - 1, ", *a", i - 1, "]}\n");
  }
  EXPECT_FALSE(config::ParseYaml(merges, "f").ok());
  EXPECT_FALSE(config::ParseYaml(std::string(100'000, '['), "f").ok());
}

}  // namespace
}  // namespace muster
