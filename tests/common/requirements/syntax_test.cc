#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/requirements/architecture.h"
#include "common/requirements/model_pattern.h"
#include "common/requirements/requirement.h"

namespace muster::requirements {
namespace {

using ::testing::HasSubstr;
using enum Vendor;

TEST(Version, Sorts) {
  const std::vector<std::string> rising = {
      "0.9",       "2.4.dev1",    "2.4a1.dev0", "2.4a1",  "2.4a1.post1",
      "2.4b0",     "2.4rc2",      "2.4rc10",    "2.4",    "2.4+cpu",
      "2.4+cu121", "2.4+cu121.1", "2.4+9",      "2.4+10", "2.4.post0.dev1",
      "2.4.post0", "2.4.1",       "2.10",       "1!0.1"};
  for (size_t i = 0; i < rising.size(); ++i) {
    for (size_t j = 0; j < rising.size(); ++j) {
      EXPECT_EQ(Version::Parse(rising[i]).value() <=> Version::Parse(rising[j]).value(), i <=> j)
          << rising[i] << " " << rising[j];
    }
  }
}

TEST(Version, ReadsOtherSpellingsAndNothingElse) {
  const std::pair<const char*, const char*> same[] = {
      {" V2.04.0 ", "2.4"}, {"1-ALPHA_2", "1a2"}, {"1preview", "1rc0"}, {"1c1", "1rc1"},
      {"1-3", "1.post3"},   {"1rev", "1.post0"},  {"0!1dev", "1.dev0"}, {"1+A-07", "1+a.7"}};
  for (const auto& [a, b] : same) EXPECT_TRUE(Version::Parse(a).value() == Version::Parse(b)) << a;
  for (const char* text : {"", "x", "1.", "1..2", "1!", "1+", "1+a..b", "1.dev1a1", "1 2", "-1",
                           "99999999999999999999", "1a99999999999999999999"}) {
    EXPECT_FALSE(Version::Parse(text).has_value()) << text;
  }
}

TEST(Specifier, Allows) {
  const std::tuple<const char*, const char*, bool> cases[] = {{">=2.4", "2.10", true},
                                                              {">=2.4", "2.4.0+cu121", true},
                                                              {">2.4", "2.4.0+cu121", false},
                                                              {"<=2.4", "2.4.0+cu121", true},
                                                              {"==2.4", "2.4.0+cu121", true},
                                                              {"==2.4+cu118", "2.4.0+cu121", false},
                                                              {">=4.44", "4.45.0.dev0", true},
                                                              {">=4.45", "4.45.0.dev0", false},
                                                              {"<4.45", "4.45.0.dev0", false},
                                                              {"<4.45rc1", "4.45.0.dev0", true},
                                                              {">1", "1.post1", false},
                                                              {">1.post1", "1.post2", true},
                                                              {"~=2.4", "2.9", true},
                                                              {"~=2.4.1", "2.5", false},
                                                              {"==2.*", "2.0a1", true},
                                                              {"==2.*", "1!2", false},
                                                              {">=2, !=2.5.*", "2.5.1", false},
                                                              {"===1.0", "1.0.0", false},
                                                              {"===Odd", "odd", true},
                                                              {">=0", "odd", false},
                                                              {"", "odd", true}};
  for (const auto& [specifier, version, want] : cases) {
    EXPECT_EQ(Specifier::Parse(specifier).value().Allows(version), want)
        << specifier << " " << version;
  }
  EXPECT_EQ(Specifier::ParseMinimum("11.8")->text(), ">=11.8");
  EXPECT_EQ(Specifier::ParseMinimum("12.*")->text(), "==12.*");
}

TEST(Requirement, HasANormalizedName) {
  const Requirement parsed = Requirement::Parse(" Flash_.Attn [a, b] (>=2, <3) ").value();
  EXPECT_EQ(parsed.name(), "flash-attn");
  EXPECT_EQ(parsed.versions().text(), ">=2, <3");
}

TEST(Requirement, NamesWhatIsWrong) {
  const std::pair<std::string, const char*> cases[] = {
      {">=2", "package's name"},
      {"torch=2.4", "must start with one of"},
      {"torch>=", "needs a version"},
      {"torch>=2 <3", "commas"},
      {"torch>=2.*", "only after =="},
      {"torch>=2+cu121", "after +"},
      {"torch~=2", "two numbers"},
      {"torch[a", "extras"},
      {"torch @ file:///x", "not a URL"},
      {"requirements.txt", "or file"},
      {"a;", "a variable"},
      {"a; vendr == 'amd'", "\"vendr\" is not a known variable"},
      {"a; vendor == amd", "quotes"},
      {"a; vendor == 'rocm'", "never \"rocm\""},
      {"a; vendor > 'amd'", "no order"},
      {"a; vendor == 'amd", "closing quote"},
      {"a; (vendor == 'amd'", "parenthesis"},
      {"a; vendor = 'amd'", "a comparison"},
      {"a; vendor == 'amd' && x", "`and` or `or`"},
      {"a; python_version < 'new'", "needs a version"},
      {"a;" + std::string(17, '('), "limit of 16"}};
  for (const auto& [line, want] : cases) {
    EXPECT_THAT(Requirement::Parse(line).status().message(), HasSubstr(want)) << line;
  }
}

TEST(Marker, Holds) {
  const std::tuple<const char*, const char*, std::optional<bool>> cases[] = {
      {"vendor == 'AMD'", "", true},
      {"'amd' != vendor", "", false},
      {"vendor not in 'nvidia, intel'", "", true},
      {"python_version > \"3.9\"", "3.10.1", true},
      {"python_version == '3.10'", "3.10.1", true},
      {"'3.10.2' > python_full_version", "3.10.1", true},
      {"vendor == 'amd' or vendor == 'cpu' and os_name == 'nt'", "", true},
      {"(vendor == 'amd' or vendor == 'cpu') and sys_platform == 'win32'", "", false},
      {"python_version > '3' and vendor == 'cpu'", "", false},
      {"python_version > '3' and vendor == 'amd'", "", std::nullopt}};
  for (const auto& [text, python, want] : cases) {
    EXPECT_EQ(Marker::Parse(text).value().Holds({kAmd, python}), want) << text;
  }
}

TEST(ArchBound, Allows) {
  const std::tuple<Vendor, const char*, const char*, bool> cases[] = {
      {kNvidia, ">=8.0", "12.0", true},         {kNvidia, ">=8", "7.5", false},
      {kNvidia, ">=sm_80, <10", "10.0", false}, {kNvidia, "7.5, 8.6", "8.6", true},
      {kNvidia, "8.0", "8.6", false},           {kNvidia, "8.*,!=8.7", "8.7", false},
      {kNvidia, "1.*", "12.0", false},          {kNvidia, "!=7.5", "", false},
      {kAmd, ">=gfx90a", "gfx908", false},      {kAmd, ">=GFX90A", "gfx942", true},
      {kAmd, ">=gfx90a", "gfx1030", true},      {kAmd, ">=gfx90a,!=gfx10*", "gfx1030", false}};
  for (const auto& [vendor, text, arch, want] : cases) {
    EXPECT_EQ(ArchBound::Parse(vendor, text).value().Allows(arch), want) << text << " " << arch;
  }
  for (const char* text : {"", "ampere", "80", "gfx90a", ">=8.*", "~=8.0", ">=8.0,7.0", "8.0,"}) {
    EXPECT_FALSE(ArchBound::Parse(kNvidia, text).ok()) << text;
  }
  EXPECT_FALSE(ArchBound::Parse(kAmd, "8.0").ok());
}

TEST(LacksKernels, Cases) {
  const std::tuple<const char*, const char*, bool> cases[] = {{"sm_80", "8.6", true},
                                                              {"sm_86", "8.0", false},
                                                              {"sm_86", "9.0", false},
                                                              {"sm_80", "8.7", false},
                                                              {"sm_87", "8.7", true},
                                                              {"sm_90a", "9.0", true},
                                                              {"sm_100a", "10.3", false},
                                                              {"sm_100f", "10.3", true},
                                                              {"sm_120", "12.1", true},
                                                              {"compute_90", "12.0", true},
                                                              {"compute_90", "8.9", false},
                                                              {"compute_90a", "10.0", false},
                                                              {"compute_100f", "12.0", false},
                                                              {"lto_90", "7.0", true},
                                                              {"gfx90a:xnack-", "gfx90a", true},
                                                              {"gfx1030", "gfx1031", false},
                                                              {"gfx11-generic", "gfx1102", true},
                                                              {"gfx11-generic", "gfx90a", false}};
  for (const auto& [kernel, arch, runs] : cases) {
    EXPECT_NE(LacksKernels(arch[0] == 'g' ? kAmd : kNvidia, arch, {kernel}), runs)
        << kernel << " " << arch;
  }
  EXPECT_FALSE(LacksKernels(kNvidia, "6.0", {}));
}

TEST(MatchesModel, ByWholeWords) {
  const std::tuple<const char*, const char*, bool> cases[] = {
      {"a100", "NVIDIA A100-SXM4-40GB", true},
      {"A10", "NVIDIA A100-SXM4-40GB", false},
      {"A10", "NVIDIA A10G", false},
      {"A10*", "NVIDIA A10G", true},
      {"A100", "RTX A1000", false},
      {"a100 sxm4", "NVIDIA A100-SXM4-40GB", true},
      {"A100*80GB", "NVIDIA A100-SXM4-80GB", true},
      {"RTX 40*", "GeForce RTX 3090", false},
      {"Arc A770", "Intel(R) Arc(TM) A770", true},
      {"T4 Tesla", "Tesla T4", false}};
  for (const auto& [pattern, model, want] : cases) {
    EXPECT_EQ(MatchesModel(pattern, model), want) << pattern << " " << model;
  }
}

}  // namespace
}  // namespace muster::requirements
