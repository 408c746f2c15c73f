// The IR against the wire contract: its enums, its messages, its listing and its ids.

#include <gmock/gmock.h>

#include <map>

#include "absl/strings/ascii.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/listing.h"
#include "gradwire/ir/proto.h"
#include "gradwire/ir/text.h"
#include "gradwire/v1/data.pb.h"
#include "gradwire/v1/error.pb.h"
#include "tests/ir/parse.h"

namespace gradwire::ir {
namespace {

// Ours must have every value of theirs but UNSPECIFIED, with the same name and number.
template <typename Enum>
void ExpectSameValues(const google::protobuf::EnumDescriptor* theirs, const std::string& prefix,
                      const std::map<std::string, Enum>& ours) {
  std::map<std::string, int> expected, actual = {{prefix + "UNSPECIFIED", 0}};
  for (int k = 0; k < theirs->value_count(); ++k) {
    expected[std::string(theirs->value(k)->name())] = theirs->value(k)->number();
  }
  for (const auto& [name, value] : ours) actual[prefix + name] = static_cast<int>(value);
  EXPECT_EQ(actual, expected);
}

TEST(Contract, TheOperationTableMatchesTheWire) {
  std::map<std::string, Op> operations;
  for (const OpInfo& info : AllOperations()) {
    operations[absl::AsciiStrToUpper(info.name)] = info.op;
    EXPECT_EQ(FindOperation(info.op), &info);
  }
  ExpectSameValues(v1::Operation_descriptor(), "OPERATION_", operations);
}

TEST(Contract, KindsClassesComponentsAndEncodingsMatchTheWire) {
  using enum BaseKind;
  using enum Encoding;
  ExpectSameValues<BaseKind>(v1::BaseKind_descriptor(), "BASE_KIND_",
                             {{"REAL", kReal},
                              {"COMPLEX", kComplex},
                              {"VECTOR", kVector},
                              {"MATRIX", kMatrix},
                              {"INT", kInt},
                              {"BOOL", kBool}});
  ExpectSameValues<ValueClass>(
      v1::ValueClass_descriptor(), "VALUE_CLASS_",
      {{"INVARIANT", ValueClass::kInvariant}, {"EVENT", ValueClass::kEvent}});
  ExpectSameValues<Component>(v1::Component_descriptor(), "COMPONENT_",
                              {{"REAL", Component::kReal}, {"IMAGINARY", Component::kImaginary}});
  ExpectSameValues<Encoding>(v1::Encoding_descriptor(), "ENCODING_",
                             {{"FLOAT64", kFloat64},
                              {"FLOAT32", kFloat32},
                              {"INT64", kInt64},
                              {"INT32", kInt32},
                              {"UINT64", kUint64},
                              {"BOOL8", kBool8}});
}

TEST(Contract, DiagnosticCodesMatchTheWire) {
  using enum DiagnosticCode;
  ExpectSameValues<DiagnosticCode>(v1::DiagnosticCode_descriptor(), "DIAGNOSTIC_CODE_",
                                   {{"EMPTY_KERNEL", kEmptyKernel},
                                    {"ROOT_OUT_OF_BOUNDS", kRootOutOfBounds},
                                    {"OUTPUT_OUT_OF_BOUNDS", kOutputOutOfBounds},
                                    {"NO_CACHE_OUTPUTS", kNoCacheOutputs},
                                    {"OPERAND_NOT_EARLIER", kOperandNotEarlier},
                                    {"NO_OPERANDS", kNoOperands},
                                    {"WRONG_OPERAND_COUNT", kWrongOperandCount},
                                    {"BAD_SHAPE", kBadShape},
                                    {"KIND_MISMATCH", kKindMismatch},
                                    {"CLASS_MISMATCH", kClassMismatch},
                                    {"ROOT_NOT_SCALAR", kRootNotScalar},
                                    {"GRADIENT_OUTPUT_NOT_REAL", kGradientOutputNotReal},
                                    {"WRONG_OUTPUT_COUNT", kWrongOutputCount},
                                    {"UNKNOWN_OPERATION", kUnknownOperation},
                                    {"LIMIT_EXCEEDED", kLimitExceeded},
                                    {"WRONG_ATTRIBUTE", kWrongAttribute},
                                    {"INDEX_OUT_OF_BOUNDS", kIndexOutOfBounds},
                                    {"BAD_NAME", kBadName},
                                    {"BAD_FORM", kBadForm},
                                    {"UNKNOWN_VERSION", kUnknownVersion}});
}

// Has every attribute.
constexpr char kValues[] = R"(
  inputs { name: "flags" kind { base: BASE_KIND_INT } }
  inputs { name: "k" kind { base: BASE_KIND_MATRIX rows: 2 columns: 3 } }
  parameters { name: "a" }
  parameters { name: "b" fixed: true }
  values { operation: OPERATION_PARAMETER index: 0 }
  values { operation: OPERATION_PARAMETER index: 1 }
  values { operation: OPERATION_REAL_CONSTANT real_constant: 0.1 }
  values { operation: OPERATION_COMPLEX_CONSTANT complex_constant { real: 1 imag: -0.0 } }
  values { operation: OPERATION_BOOL_CONSTANT bool_constant: false }
  values { operation: OPERATION_INPUT index: 0 }
  values { operation: OPERATION_INT_CONSTANT int_constant: -9223372036854775808 }
  values { operation: OPERATION_BIT_AND operands: [5, 6] }
  values { operation: OPERATION_LOOKUP operands: 7 table { entries: [1.5, 2.5] } }
  values { operation: OPERATION_INTEGER_POWER operands: 0 exponent: -3 }
  values { operation: OPERATION_MATRIX operands: [2, 3] shape { rows: 1 columns: 2 } }
  values { operation: OPERATION_INPUT index: 1 }
  values { operation: OPERATION_ELEMENT operands: 11 cell { row: 1 column: 2 } }
  values { operation: OPERATION_MUL operands: [8, 9, 12] }
  values { operation: OPERATION_NEG operands: 13 }
)";

constexpr char kScalar[] = "scalar { root: 14 }";
constexpr char kCache[] =
    "cache { outputs { name: 'n' value: 7 } outputs { name: 'm' value: 10 } }";
constexpr char kGradient[] = "gradient { root: 14 outputs: 8 component: COMPONENT_IMAGINARY }";

std::string ListingOf(const std::string& text) { return Listing(FromProto(Parse(text)).value()); }

TEST(Contract, EveryAttributeAndFormSurvivesARoundTrip) {
  for (const char* form : {kScalar, kCache, kGradient}) {
    const v1::Kernel message = Parse(std::string(kValues) + form);
    EXPECT_EQ(ToProto(FromProto(message).value()).SerializeAsString(), message.SerializeAsString());
  }
}

TEST(Listing, ShowsOneValueALine) {
  EXPECT_EQ(ListingOf(std::string(kValues) + kScalar), R"(%0 = parameter "a" : real invariant
%1 = fixed parameter "b" : real invariant
%2 = 0.1 : real invariant
%3 = 1-0i : complex invariant
%4 = false : bool invariant
%5 = input "flags" : int event
%6 = -9223372036854775808 : int invariant
%7 = %5 & %6 : int event
%8 = lookup(%7, [2 entries]) : real event
%9 = integer_power(%0, -3) : real invariant
%10 = matrix(%2, %3, 1x2) : matrix(1x2) invariant
%11 = input "k" : matrix(2x3) event
%12 = element(%11, 1, 2) : complex event
%13 = %8 * %9 * %12 : complex event
%14 = -%13 : complex event
root %14
)");
}

TEST(Listing, EndsWithTheForm) {
  EXPECT_THAT(ListingOf(std::string(kValues) + kCache),
              testing::EndsWith("output \"n\" %7\noutput \"m\" %10\n"));
  EXPECT_THAT(ListingOf(std::string(kValues) + kGradient),
              testing::EndsWith("root %14\ngradient of the imaginary part [%8]\n"));
}

TEST(Listing, AHostileNameStaysOnOneLineAndInsideItsQuotes) {
  EXPECT_EQ(ListingOf(R"(parameters { name: "μ\"\r\n%1 = \033[2J\0" }
                         values { operation: OPERATION_PARAMETER index: 0 } scalar {})"),
            R"(%0 = parameter "μ\"\r\n%1 = \033[2J\000" : real invariant)"
            "\nroot %0\n");
}

TEST(Listing, ALongNameIsCutBetweenCharacters) {
  const std::string start(79, 'a');
  EXPECT_EQ(Quoted(start + "μ"), "\"" + start + "\"...");
}

// The expected ids are the test vectors of docs/internals/protocol.md.
constexpr char kProduct[] = R"(
  inputs { name: "x" kind { base: BASE_KIND_REAL } }
  parameters { name: "a" }
  values { operation: OPERATION_PARAMETER index: 0 }
  values { operation: OPERATION_INPUT index: 0 }
  values { operation: OPERATION_MUL operands: [0, 1] }
)";
constexpr char kScalarId[] = "6c2a6c1ad2df800c2eb0336aaadffd2d926cc1d12e159cef767f894d7cf0df7c";
constexpr char kCacheId[] = "ca4a5d6d1993aeffcc2120f4a7d19335a1982b648f389488fee84074c5f1169a";
constexpr char kPlainId[] = "3f7f12537046947b282676338bcfb1fdb1ca16d88fcfd553ddcb89cd0a4a1889";
constexpr char kWeightedId[] = "cf26d63d73c9e99ebcb6b6359f59e6e686afb32213de8a2eb261025022c8e094";
constexpr char kDerivedId[] = "72190fe716a06f7df71c794db34d5958aa7970e98a851c379235199d87ab5b11";

TEST(Ids, KernelsMatchTheTestVectorsWhateverTheyDeclare) {
  v1::Kernel scalar = Parse(std::string(kProduct) + "scalar { root: 2 }");
  EXPECT_EQ(KernelId(FromProto(scalar).value()), kScalarId);
  scalar.mutable_values(2)->set_value_class(v1::VALUE_CLASS_EVENT);
  scalar.mutable_values(2)->mutable_kind()->set_base(v1::BASE_KIND_REAL);
  EXPECT_EQ(KernelId(FromProto(scalar).value()), kScalarId);
  const v1::Kernel cache =
      Parse(std::string(kProduct) + "cache { outputs { name: 'y' value: 2 } }");
  EXPECT_EQ(KernelId(FromProto(cache).value()), kCacheId);
}

TEST(Ids, TheSignOfAZeroChangesAKernelsId) {
  v1::Kernel message = Parse(std::string(kValues) + kScalar);
  const std::string negative = KernelId(FromProto(message).value());
  message.mutable_values(3)->mutable_complex_constant()->set_imag(0);
  EXPECT_NE(KernelId(FromProto(message).value()), negative);
}

TEST(Ids, DatasetsMatchTheTestVectorsWhateverTheChunkingAndColumnOrder) {
  const double xs[] = {1, 2}, weights[] = {0.5, -1};
  const int64_t ns[] = {3, -4};
  const ColumnSchema x{"x", Kind::Real(), Encoding::kFloat64},
      n{"n", Kind::Int(), Encoding::kInt64};

  DatasetHasher plain({x}, /*weighted=*/false);
  plain.AddColumn(0, xs, sizeof(xs));
  EXPECT_EQ(plain.Id(2), kPlainId);

  DatasetHasher whole({x, n}, /*weighted=*/true);
  whole.AddColumn(0, xs, sizeof(xs));
  whole.AddColumn(1, ns, sizeof(ns));
  whole.AddWeights(weights, sizeof(weights));
  EXPECT_EQ(whole.Id(2), kWeightedId);

  DatasetHasher by_row({n, x}, /*weighted=*/true);
  for (int row = 0; row < 2; ++row) {
    by_row.AddWeights(&weights[row], sizeof(double));
    by_row.AddColumn(0, &ns[row], sizeof(int64_t));
    by_row.AddColumn(1, &xs[row], sizeof(double));
  }
  EXPECT_EQ(by_row.Id(2), kWeightedId);
}

TEST(Ids, ADerivedDatasetMatchesTheTestVector) {
  const double point[] = {3};
  EXPECT_EQ(AddColumnsId(kPlainId, kCacheId, point, {}), kDerivedId);
}

}  // namespace
}  // namespace gradwire::ir
