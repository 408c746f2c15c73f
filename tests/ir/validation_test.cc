// What the builder refuses, with which code and in which words.

#include <gmock/gmock.h>

#include "gradwire/ir/builder.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/proto.h"
#include "tests/ir/parse.h"

namespace gradwire::ir {
namespace {

using enum DiagnosticCode;
using testing::HasSubstr;

constexpr char kOneValue[] = "values { operation: OPERATION_REAL_CONSTANT real_constant: 1 } ";

// The values that each test starts with.
constexpr ValueId kReal = 0, kComplex = 1, kInt = 2, kBool = 3, kVector = 4, kMatrix = 5;

class Validation : public testing::Test {
 protected:
  Validation() {
    for (const Kind kind : {Kind::Real(), Kind::Complex(), Kind::Int(), Kind::Bool(),
                            Kind::Vector(4), Kind::Matrix(3, 3)}) {
      builder_.Push({Op::kInput, {}, builder_.DeclareInput(ToString(kind), kind).value()}).value();
    }
    builder_.DeclareParameter("a").value();
    builder_.DeclareParameter("b", /*fixed=*/true).value();
  }

  Builder builder_;
};

void ExpectFault(const absl::Status& status, DiagnosticCode code, const char* message,
                 std::optional<ValueId> value = {}) {
  EXPECT_EQ(status.code(), code == kLimitExceeded ? absl::StatusCode::kResourceExhausted
                                                  : absl::StatusCode::kInvalidArgument);
  EXPECT_STREQ(std::string(status.message()).c_str(), message);
  const std::optional<Diagnostic> diagnostic = DiagnosticOf(status);
  ASSERT_TRUE(diagnostic.has_value());
  EXPECT_EQ(diagnostic->code, code);
  EXPECT_EQ(diagnostic->message, message);
  EXPECT_EQ(diagnostic->value, value);
}

TEST_F(Validation, AnOperandMustBeEarlier) {
  ExpectFault(builder_.Push({Op::kAdd, {kReal, 6}}).status(), kOperandNotEarlier,
              "value 6 (add): operand 1 is %6, which is not an earlier value", 6);
}

TEST_F(Validation, ASumNeedsOperands) {
  ExpectFault(builder_.Push({Op::kAdd}).status(), kNoOperands,
              "value 6 (add): it takes at least 1 operand but has 0", 6);
}

TEST_F(Validation, AFunctionTakesItsOwnNumberOfOperands) {
  ExpectFault(builder_.Push({Op::kSqrt, {kReal, kReal}}).status(), kWrongOperandCount,
              "value 6 (sqrt): it takes 1 operand but has 2", 6);
}

TEST_F(Validation, AMatrixMustFitItsVector) {
  ExpectFault(builder_.Push({Op::kMatvec, {kMatrix, kVector}}).status(), kBadShape,
              "value 6 (matvec): the matrix is 3x3 but the vector has 4 elements", 6);
}

TEST_F(Validation, TensorsOfTwoShapesDoNotAdd) {
  ExpectFault(builder_.Push({Op::kAdd, {kMatrix, kReal, kVector}}).status(), kBadShape,
              "value 6 (add): operand 2 is vector(4) but an earlier one is matrix(3x3)", 6);
}

TEST_F(Validation, ATableNeedsEntries) {
  ExpectFault(builder_.Push({Op::kLookup, {kInt}, Table{}}).status(), kBadShape,
              "value 6 (lookup): the table is empty", 6);
}

TEST_F(Validation, AHugeMatrixNeedsAllItsElements) {
  ExpectFault(builder_.Push({Op::kMatrix, {kReal}, Shape{UINT32_MAX, UINT32_MAX}}).status(),
              kBadShape,
              "value 6 (matrix): a 4294967295x4294967295 matrix needs 18446744065119617025 "
              "elements but has 1",
              6);
}

TEST_F(Validation, AnIntNeverBecomesARealUnasked) {
  ExpectFault(
      builder_.Push({Op::kMul, {kReal, kInt}}).status(), kKindMismatch,
      "value 6 (mul): operand 1 (%2) must be real, complex, a vector or a matrix but is int", 6);
}

TEST_F(Validation, ComplexNumbersHaveNoOrder) {
  ExpectFault(builder_.Push({Op::kLess, {kReal, kComplex}}).status(), kKindMismatch,
              "value 6 (less): operand 1 (%1) must be real but is complex", 6);
}

TEST_F(Validation, BranchesMustAgree) {
  ExpectFault(builder_.Push({Op::kWhere, {kBool, kInt, kReal}}).status(), kKindMismatch,
              "value 6 (where): one branch is int but the other is real", 6);
}

TEST_F(Validation, ADeclaredKindIsChecked) {
  ExpectFault(builder_.Push({Op::kSqrt, {kReal}, {}, Kind::Complex()}).status(), kKindMismatch,
              "value 6 (sqrt): it is declared complex but is real", 6);
}

TEST_F(Validation, ADeclaredClassIsChecked) {
  ExpectFault(builder_.Push({Op::kSqrt, {kReal}, {}, {}, ValueClass::kInvariant}).status(),
              kClassMismatch, "value 6 (sqrt): it is declared invariant but is event", 6);
}

TEST_F(Validation, AnUnknownOperationIsRefused) {
  ExpectFault(builder_.Push({static_cast<Op>(999)}).status(), kUnknownOperation,
              "value 6: operation 999 is not known", 6);
}

TEST_F(Validation, AMissingAttributeIsRefused) {
  ExpectFault(builder_.Push({Op::kIntegerPower, {kReal}}).status(), kWrongAttribute,
              "value 6 (integer_power): its attribute must be exponent but is none", 6);
}

TEST_F(Validation, AStrayAttributeIsRefused) {
  ExpectFault(builder_.Push({Op::kExp, {kReal}, 2.0}).status(), kWrongAttribute,
              "value 6 (exp): its attribute must be none but is real_constant", 6);
}

TEST_F(Validation, AComponentMustLieInItsVector) {
  ExpectFault(builder_.Push({Op::kComponent, {kVector}, Index{4}}).status(), kIndexOutOfBounds,
              "value 6 (component): index 4 is outside the 4 vector components", 6);
}

TEST_F(Validation, ASlotMustBeDeclared) {
  ExpectFault(builder_.Push({Op::kInput, {}, Index{6}}).status(), kIndexOutOfBounds,
              "value 6 (input): index 6 is outside the 6 inputs", 6);
}

TEST_F(Validation, AKernelNeedsValues) {
  ExpectFault(Builder().FinishScalar(0).status(), kEmptyKernel, "the kernel has no values");
}

TEST_F(Validation, TheRootMustBeAValue) {
  ExpectFault(builder_.FinishScalar(6).status(), kRootOutOfBounds,
              "the root is %6, but the kernel has 6 values");
}

TEST_F(Validation, TheRootMustBeANumber) {
  ExpectFault(builder_.FinishScalar(kVector).status(), kRootNotScalar,
              "value 4 (input): the root must be real or complex but is vector(4)", kVector);
}

TEST_F(Validation, AnOutputMustBeAValue) {
  ExpectFault(builder_.FinishCache({{"y", 9}}).status(), kOutputOutOfBounds,
              "output \"y\" is %9, but the kernel has 6 values");
}

TEST_F(Validation, ACacheKernelNeedsOutputs) {
  ExpectFault(builder_.FinishCache({}).status(), kNoCacheOutputs,
              "a cache kernel needs at least one output");
}

TEST_F(Validation, AGradientOutputMustBeReal) {
  ExpectFault(builder_.FinishGradient(kReal, {kComplex}, Component::kReal).status(),
              kGradientOutputNotReal,
              "value 1 (input): gradient output 0 must be real but is complex", kComplex);
}

TEST_F(Validation, AGradientKernelHasAnOutputForEachFreeParameter) {
  ExpectFault(builder_.FinishGradient(kReal, {kReal, kReal}, Component::kReal).status(),
              kWrongOutputCount, "the kernel has 1 free parameters but 2 gradient outputs");
}

TEST_F(Validation, AGradientKernelNamesItsComponent) {
  ExpectFault(builder_.FinishGradient(kReal, {kReal}, static_cast<Component>(0)).status(), kBadForm,
              "a gradient kernel's component must be real or imaginary");
}

TEST_F(Validation, ANameCannotBeEmpty) {
  ExpectFault(builder_.DeclareInput("", Kind::Real()).status(), kBadName, "input 6 has no name");
}

TEST_F(Validation, ANameCannotBeUsedTwice) {
  ExpectFault(builder_.DeclareParameter("a").status(), kBadName,
              "parameter \"a\" is declared twice");
}

TEST_F(Validation, AKernelNeedsAForm) {
  ExpectFault(FromProto(Parse(kOneValue)).status(), kBadForm,
              "the kernel has no form: set scalar, cache or gradient");
}

TEST_F(Validation, ALaterFormatIsRefused) {
  ExpectFault(FromProto(Parse(std::string(kOneValue) + "version: 2 scalar {}")).status(),
              kUnknownVersion, "the kernel's format version is 2, but only 1 is known");
}

TEST_F(Validation, AnInputMustDeclareItsKind) {
  ExpectFault(FromProto(Parse(std::string(kOneValue) + "inputs { name: 'x' } scalar {}")).status(),
              kKindMismatch, "input \"x\" must declare a valid kind, but its kind is unspecified");
}

TEST_F(Validation, AFewBytesCannotAskForAHugeInput) {
  ExpectFault(builder_.DeclareInput("m", Kind::Matrix(UINT32_MAX, UINT32_MAX)).status(),
              kLimitExceeded, "input \"m\": 4294967295 matrix rows exceed the limit of 128");
}

TEST_F(Validation, AFewBytesCannotAskForAHugeProduct) {
  const Index slot = builder_.DeclareInput("m", Kind::Matrix(128, 128)).value();
  const ValueId matrix = builder_.Push({Op::kInput, {}, slot}).value();
  const absl::Status status = builder_.Push({Op::kMatmul, {matrix, matrix}}).status();
  ASSERT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(DiagnosticOf(status)->message,
              HasSubstr("expanded operations exceed the limit of 2000000"));
}

TEST(Limits, EachAllowsItsAmountAndNoMore) {
  Builder builder(
      {.values = 1, .parameters = 1, .column_parts = 6, .vector_length = 3, .name_bytes = 2});
  ExpectFault(builder.DeclareInput("v", Kind::Vector(4)).status(), kLimitExceeded,
              "input \"v\": 4 vector elements exceed the limit of 3");
  EXPECT_TRUE(builder.DeclareInput("v", Kind::Vector(3)).ok());
  ExpectFault(builder.DeclareInput("x", Kind::Real()).status(), kLimitExceeded,
              "7 input numbers an event exceed the limit of 6");
  ExpectFault(builder.DeclareParameter("abc").status(), kBadName,
              "parameter \"abc\" has a name of 3 bytes, but the limit is 2");
  EXPECT_TRUE(builder.DeclareParameter("ab").ok());
  ExpectFault(builder.DeclareParameter("c").status(), kLimitExceeded,
              "2 parameters exceed the limit of 1");
  EXPECT_TRUE(builder.Push({Op::kInput, {}, Index{0}}).ok());
  ExpectFault(builder.Push({Op::kNeg, {0}}).status(), kLimitExceeded,
              "value 1 (neg): 2 values exceed the limit of 1", 1);
  EXPECT_TRUE(builder.FinishCache({{"p", 0}}).ok());
  ExpectFault(builder.FinishCache({{"p", 0}, {"q", 0}}).status(), kLimitExceeded,
              "12 output numbers an event exceed the limit of 6");
}

TEST_F(Validation, KindsFollowFromOperands) {
  const auto kind_of = [&](Op op, std::vector<ValueId> operands) {
    return ToString(builder_.KindOf(builder_.Push({op, std::move(operands)}).value()));
  };
  EXPECT_EQ(kind_of(Op::kAdd, {kReal, kComplex, kReal}), "complex");
  EXPECT_EQ(kind_of(Op::kMul, {kComplex, kVector, kComplex}), "vector(4)");
  EXPECT_EQ(kind_of(Op::kSub, {kInt, kInt}), "int");
  EXPECT_EQ(kind_of(Op::kAbs, {kComplex}), "real");
  EXPECT_EQ(kind_of(Op::kWhere, {kBool, kReal, kComplex}), "complex");
  EXPECT_EQ(kind_of(Op::kEqual, {kComplex, kReal}), "bool");
  EXPECT_EQ(kind_of(Op::kDot, {kVector, kVector}), "complex");
}

TEST_F(Validation, AFailureLeavesTheBuilderAsItWas) {
  Builder untouched = builder_;
  EXPECT_FALSE(builder_.Push({Op::kSqrt, {kInt}}).ok());
  EXPECT_FALSE(builder_.DeclareInput("v", Kind::Vector(0)).ok());
  EXPECT_FALSE(builder_.DeclareParameter("a").ok());
  for (Builder* builder : {&builder_, &untouched}) {
    EXPECT_EQ(builder->DeclareInput("v", Kind::Vector(2)).value().value, 6);
    EXPECT_EQ(builder->Push({Op::kSqrt, {kReal}}).value(), 6);
  }
  EXPECT_EQ(KernelId(builder_.FinishScalar(6).value()),
            KernelId(untouched.FinishScalar(6).value()));
}

TEST_F(Validation, ExtendingKeepsIdsAndDeclarationsAndCanChangeTheForm) {
  const Kernel scalar = builder_.FinishScalar(kComplex).value();
  Builder extended = Builder::Extending(scalar).value();
  EXPECT_EQ(KernelId(extended.FinishScalar(kComplex).value()), KernelId(scalar));
  EXPECT_FALSE(extended.DeclareParameter("b").ok());
  EXPECT_EQ(extended.Push({Op::kImag, {kComplex}}).value(), 6);
  const Kernel gradient = extended.FinishGradient(kComplex, {6}, Component::kImaginary).value();
  EXPECT_EQ(gradient.form(), Form::kGradient);
  EXPECT_EQ(gradient.fixed_count(), 1);
  EXPECT_TRUE(absl::IsResourceExhausted(Builder::Extending(scalar, {.values = 5}).status()));
}

TEST(Schema, AnEncodingMustSuitItsKind) {
  EXPECT_EQ(CheckSchema({"n", Kind::Int(), Encoding::kFloat32}).message(),
            "column \"n\" is int, which cannot be encoded as float32");
  EXPECT_EQ(CheckSchema({"n", Kind::Int(), static_cast<Encoding>(0)}).message(),
            "column \"n\" has no encoding");
  const ColumnSchema matrix{"m", Kind::Matrix(2, 3), Encoding::kFloat32};
  EXPECT_TRUE(CheckSchema(matrix).ok());
  EXPECT_EQ(matrix.bytes_per_event(), 48);
}

}  // namespace
}  // namespace gradwire::ir
