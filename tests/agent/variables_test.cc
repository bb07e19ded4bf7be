#include "agent/supervisor/variables.h"

#include <gtest/gtest.h>

namespace muster::supervisor {
namespace {

RankVariables With(std::vector<std::string> own) {
  const char* image[] = {"FROM_IMAGE=/opt", "PATH=/bin", nullptr};
  const Plan plan = {.environment = {"OUT=/out", "SECRET=a$OUT$$"},
                     .search_first = {"PATH=/python", "PATH=/setup"},
                     .job_environment = std::move(own)};
  return VariablesOf(plan, {3, {"RANK=3"}}, image);
}

TEST(Variables, ExpandWhatExists) {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"A=$OUT/${RANK}x:$FROM_IMAGE"}, "/out/3x:/opt"},
      {{"A=$Z", "Z=$OUT/z"}, "/out/z"},
      {{"A=pa$sword ${NONE} ${OUT ${OUT:-x} $ ${} $1 $"},
       "pa$sword ${NONE} ${OUT ${OUT:-x} $ ${} $1 $"},
      {{"A=$$OUT $$$OUT"}, "$OUT $/out"},
      {{"A=$B", "B=$$OUT"}, "$OUT"},
      {{"A=$SECRET"}, "a$OUT$$"},
      {{"A=$PATH", "PATH=tools:$PATH"}, "/setup:/python:tools:/bin"},
      {{"A=x:$A"}, "x:$A"},
      {{"A=a$B", "B=b$A"}, "ab$A"},
  };
  for (const auto& [own, value] : cases) EXPECT_EQ(With(own).values["A"], value) << own[0];
  EXPECT_EQ(With({}).values["SECRET"], "a$OUT$$");
}

TEST(Variables, HaveABoundedSize) {
  const std::string big = "BIG=" + std::string(100'000, 'x');
  EXPECT_EQ(With({big, "A=$BIG"}).too_long, "");
  EXPECT_EQ(With({big, "A=$BIG$BIG"}).too_long, "A");
  std::vector<std::string> many = {big};
  for (int i = 0; i < 20; ++i) many.push_back("A" + std::to_string(i) + "=$BIG");
  EXPECT_NE(With(many).too_long, "");
}

}  // namespace
}  // namespace muster::supervisor
