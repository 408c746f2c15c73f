// Files that Python wrote. saved_models/README.md spells out the model.

#include "gradwire/model_file.h"

#include <cmath>
#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/sha256.h"
#include "gradwire/likelihood.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

std::string Saved(const std::string& name) { return GRADWIRE_SAVED_MODELS "/" + name; }

std::string Contents(const std::string& name) {
  std::ostringstream contents;
  contents << std::ifstream(Saved(name), std::ios::binary).rdbuf();
  return contents.str();
}

absl::StatusOr<Expr> LoadBytes(const std::string& bytes) {
  const TemporaryFolder folder;
  std::ofstream(folder.path() + "/model", std::ios::binary) << bytes;
  return LoadExpression(folder.path() + "/model");
}

std::string IdOf(const absl::StatusOr<Expr>& root) {
  return ir::KernelId(ScalarModel(root.value()).value().kernel());
}

using SavedModels = WithServer;

TEST_F(SavedModels, Version1KeepsItsSettingsAndGivesALikelihood) {
  const Dataset data =
      client_.Upload({{"x", std::vector{1.0, 2.0}}, {"n", std::vector<int64_t>{0, 1}}}).value();
  for (const char* name : {"version1.gw", "version1.json"}) {
    SCOPED_TRACE(name);
    const Model model = ScalarModel(LoadExpression(Saved(name)).value()).value();
    EXPECT_THAT(model.parameter_names(), ElementsAre("slope", "φ"));
    EXPECT_THAT(model.lower_bounds(), ElementsAre(0, -4));
    EXPECT_THAT(model.upper_bounds(), ElementsAre(INFINITY, 4));
    EXPECT_THAT(model.fixed_names(), ElementsAre("floor"));
    EXPECT_EQ(model.settings()[0].options.start_range, std::pair(1.0, 3.0));
    EXPECT_FALSE(model.settings()[0].options.periodic);
    EXPECT_TRUE(model.settings()[1].options.periodic);

    const Likelihood likelihood = Likelihood::Create(client_, model, data).value();
    const auto result = likelihood.Evaluate(likelihood.kernel().PointWith({}).value(), {kGradient});
    const double slope = -1 / 10.75 - 2 / 13.75;
    EXPECT_NEAR(result.value().value, -std::log(10.75 * 13.75), 1e-14);
    EXPECT_THAT(result->gradient, ElementsAre(DoubleNear(slope, 1e-15), DoubleNear(slope, 1e-15)));
  }
}

TEST(ModelFile, JsonFromAnEditorIsTheSameKernelAsTheBinaryFile) {
  const std::string edited = "\xef\xbb\xbf" + absl::StrReplaceAll(Contents("version1.json"),
                                                                  {{"\n", "\r\n"}, {"-0.0", "-0"}});
  EXPECT_EQ(IdOf(LoadBytes(edited)), IdOf(LoadExpression(Saved("version1.gw"))));
}

TEST(ModelFile, WhatLooksLikeANegativeZeroInANameOrAnExponentIsLeftAlone) {
  const auto loaded = LoadBytes(absl::StrReplaceAll(
      Contents("version1.json"), {{"slope", R"(\"-0 \\)"}, {"2.0,", "2e-0,"}, {"φ", "-0"}}));
  const Model model = ScalarModel(loaded.value()).value();
  EXPECT_THAT(model.parameter_names(), ElementsAre(R"("-0 \)", "-0"));
  EXPECT_THAT(model.start_values(), ElementsAre(2, 0.5));
}

TEST(ModelFile, TheMarkOfAnIntensityLeavesTheValueComplex) {
  const auto loaded = LoadBytes(R"({"format": "gradwire model", "version": 1, "root": 1, "steps": [
      {"value": {"operation": "OPERATION_COMPLEX_CONSTANT",
                 "complex_constant": {"real": 5e-324, "imag": 0.30000000000000004}}},
      {"intensity": 0}]})");
  EXPECT_EQ(IdOf(loaded), IdOf(Expr(std::complex(5e-324, 0.1 + 0.2))));
}

TEST(ModelFile, EveryCutAndEveryChangedByteOfABinaryFileIsNoticed) {
  const std::string good = Contents("version1.gw");
  ASSERT_GT(good.size(), 100U);
  for (size_t k = 0; k < good.size(); ++k) {
    std::string changed = good;
    changed[k] ^= 1;
    EXPECT_THAT(LoadBytes(changed), FailsWith(kInvalid, k < 16 ? "neither" : "damaged")) << k;
    EXPECT_THAT(LoadBytes(good.substr(0, k)), FailsWith(kInvalid, "cannot load")) << k;
  }
}

TEST(ModelFile, ABinaryFileWithAGoodChecksumIsStillChecked) {
  const auto with = [](const std::string& addition) {
    std::string body = Contents("version1.gw");
    body.replace(body.size() - 34, 34, addition);
    const std::string hex = ir::Sha256().Bytes(body.data(), body.size()).Hex();
    body += "z ";
    for (size_t k = 0; k < hex.size(); k += 2) {
      body += static_cast<char>(std::stoi(hex.substr(k, 2), nullptr, 16));
    }
    return LoadBytes(body);
  };
  EXPECT_TRUE(with("").ok());
  EXPECT_THAT(with("\x10\x03\x70\x01"), FailsWith(kInvalid, "upgrade gradwire"));
  EXPECT_THAT(with("\x2a\x02\x70\x01"), FailsWith(kInvalid, "a field that version 1 does not"));
}

TEST(ModelFile, FaultyJsonIsRefusedWithTheCause) {
  const std::vector<std::string> faults =
      absl::StrSplit(Contents("faults.tsv"), '\n', absl::SkipEmpty());
  ASSERT_FALSE(faults.empty());
  for (const std::string& fault : faults) {
    const std::vector<std::string> fields = absl::StrSplit(fault, '\t');
    std::string text = Contents("version1.json");
    text.replace(text.find(fields[0]), fields[0].size(), fields[1]);
    std::vector<::testing::Matcher<decltype(LoadBytes(text))>> causes;
    for (const auto words : absl::StrSplit(fields[3], '|')) {
      causes.emplace_back(FailsWith(kInvalid, std::string(words)));
    }
    EXPECT_THAT(LoadBytes(text), ::testing::AnyOfArray(causes)) << fault;
  }
}

TEST(ModelFile, OtherFilesAreNamed) {
  EXPECT_THAT(LoadBytes(R"({"root": 0, "nodes": [{"RealConst": 1.0}], "metadata": []})"),
              FailsWith(kInvalid, "if it is laddu's"));
  EXPECT_THAT(LoadExpression(Saved("absent")), FailsWith(absl::StatusCode::kNotFound, "absent"));
  EXPECT_THAT(LoadExpression(Saved("")), FailsWith(absl::StatusCode::kNotFound, "as a file"));
}

}  // namespace
}  // namespace gradwire
