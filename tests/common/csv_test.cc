#include "common/text/csv.h"

#include <gmock/gmock.h>

namespace muster {
namespace {

TEST(Csv, SplitsALineByItsFormat) {
  using enum CsvFormat::Spaces;
  struct Case {
    CsvFormat format;
    const char* line;
    std::vector<std::string> cells;
    bool has_stray_text = false;
  };
  const Case cases[] = {
      {{',', kKeep}, R"(a, b ,"c,""d""" ,e"f)", {"a", " b ", R"(c,"d")", R"(e"f)"}},
      {{';', kPartOfSeparator}, R"( a;  b; "c;")", {" a", " b", "c;"}},
      {{',', kTrim}, " a ,\t\" b,\" ,", {"a", "b,", ""}},
      {{',', kTrim}, R"("5" 6,"7" "8")", {"5 6", R"(7 "8")"}, true},
      {{'\t', kTrim, 2}, "a\tb\tc\td", {"a", "b", ""}},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.line);
    const CsvRow row(c.format, c.line);
    EXPECT_EQ(row.cells, c.cells);
    EXPECT_EQ(row.has_stray_text, c.has_stray_text);
    EXPECT_FALSE(row.is_open());
  }
}

TEST(Csv, CountsLinesThroughBlankRowsAndQuotedLineEnds) {
  CsvReader reader("\n,\n\"a\n\nb\",c\nd,\"e\n", ',');
  EXPECT_THAT(reader.Next(), testing::ElementsAre("a\n\nb", "c"));
  EXPECT_EQ(std::pair(reader.line(), reader.ended_in_quotes()), std::pair(3, false));
  EXPECT_THAT(reader.Next(), testing::ElementsAre("d", "e"));
  EXPECT_EQ(std::pair(reader.line(), reader.ended_in_quotes()), std::pair(6, true));
  EXPECT_THAT(reader.Next(), testing::IsEmpty());
}

}  // namespace
}  // namespace muster
