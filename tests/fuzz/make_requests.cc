#include "tests/fuzz/make_requests.h"

#include <string>

#include "gradwire/ir/proto.h"
#include "tests/fuzz/make_kernel.h"

namespace gradwire::fuzz {
namespace {

using Columns = google::protobuf::RepeatedPtrField<v1::ColumnSchema>;

std::string MakeHolder(Choices& choices) { return choices.OneIn(3) ? "two" : "one"; }

v1::Hold MakeHold(Choices& choices) {
  v1::Hold hold;
  hold.set_holder(MakeHolder(choices));
  return hold;
}

v1::DatasetReference MakeReference(Choices& choices, const v1::DatasetInfo& dataset) {
  v1::DatasetReference reference;
  reference.set_id(dataset.id());
  if (choices.OneIn(2)) *reference.mutable_hold() = MakeHold(choices);
  return reference;
}

v1::Derivatives MakeDerivatives(Choices& choices) {
  if (choices.OneIn(12)) return v1::DERIVATIVES_HESSIAN;
  return choices.OneIn(2) ? v1::DERIVATIVES_GRADIENT : v1::DERIVATIVES_NONE;
}

v1::Summand MakeSummand(Choices& choices) {
  return choices.OneIn(3) ? v1::SUMMAND_LOG : v1::SUMMAND_VALUE;
}

v1::Use MakeUse(Choices& choices) {
  v1::Use use;
  if (choices.OneIn(2)) use.set_summand(MakeSummand(choices));
  use.set_derivatives(MakeDerivatives(choices));
  return use;
}

v1::Points MakePoints(Choices& choices, const v1::Signature& signature, int most) {
  v1::Points points;
  const int count = choices.Between(1, most);
  points.set_count(count);
  for (int k = 0; k < count * signature.free_parameters_size(); ++k) {
    points.add_free_values(choices.Real());
  }
  for (int k = 0; k < signature.fixed_parameters_size(); ++k) {
    points.add_fixed_values(choices.Real());
  }
  return points;
}

// Now and then one is of a kind that must be converted to feed its input.
Columns MakeColumns(Choices& choices, const v1::Signature& signature) {
  using enum ir::Encoding;
  constexpr ir::Encoding kOfInts[] = {kInt64, kInt32, kUint64};
  Columns columns;
  for (const v1::Input& input : signature.inputs()) {
    if (ir::IsSupplied(input.name())) continue;
    ir::Kind kind = ir::FromProto(input.kind());
    if (kind.is_number() && choices.OneIn(8)) {
      kind = kind.is_real() ? ir::Kind::Int() : ir::Kind::Real();
    }
    ir::Encoding encoding = ir::WidestEncoding(kind);
    if (encoding == kInt64) encoding = choices.Among(kOfInts);
    if (encoding == kFloat64 && choices.OneIn(4)) encoding = kFloat32;
    *columns.Add() = ir::ToProto(ir::ColumnSchema{input.name(), kind, encoding});
  }
  return columns;
}

// A few numbers over and over, so that a long column takes few choices.
template <typename Number, typename Make>
std::string Repeating(Choices& choices, uint64_t count, Make make) {
  std::vector<Number> numbers(choices.Between(1, 3));
  for (Number& number : numbers) number = static_cast<Number>(make());
  std::string bytes;
  for (uint64_t k = 0; k < count; ++k) {
    bytes.append(reinterpret_cast<const char*>(&numbers[k % numbers.size()]), sizeof(Number));
  }
  return bytes;
}

std::string MakeNumbers(Choices& choices, ir::Encoding encoding, uint64_t count) {
  const auto real = [&] { return choices.Real(); };
  const auto integer = [&] { return choices.Integer(); };
  switch (encoding) {
    case ir::Encoding::kFloat64:
      return Repeating<double>(choices, count, real);
    case ir::Encoding::kFloat32:
      return Repeating<float>(choices, count, real);
    case ir::Encoding::kInt32:
      return Repeating<uint32_t>(choices, count, integer);
    case ir::Encoding::kBool8:
      return Repeating<uint8_t>(choices, count, [&] { return choices.Below(2); });
    default:
      return Repeating<uint64_t>(choices, count, integer);
  }
}

v1::Batch MakeBatch(Choices& choices, const Columns& columns, bool weighted) {
  v1::Batch batch;
  const uint64_t rows = choices.OneIn(8) ? choices.Below(40) : choices.Between(1, 4);
  batch.set_row_count(rows);
  for (const v1::ColumnSchema& column : columns) {
    const ir::ColumnSchema schema = ir::FromProto(column);
    batch.add_columns(MakeNumbers(choices, schema.encoding, rows * schema.kind.parts()));
  }
  if (weighted) batch.set_weights(MakeNumbers(choices, ir::Encoding::kFloat64, rows));
  return batch;
}

uint64_t MakeFirstRow(Choices& choices) { return choices.OneIn(4) ? choices.Integer() : 0; }

}  // namespace

v1::CompileRequest MakeCompile(Choices& choices, const ir::Limits& limits) {
  v1::CompileRequest request;
  if (const auto kernel = MakeKernel(choices, 5, limits)) {
    *request.mutable_kernel() = ir::ToProto(*kernel);
  }
  while (choices.OneIn(6)) *request.add_uses() = MakeUse(choices);
  return request;
}

v1::ExplainRequest MakeExplain(Choices& choices, const v1::CompileResponse& kernel) {
  v1::ExplainRequest request;
  request.set_kernel_id(kernel.kernel_id());
  if (choices.OneIn(2)) *request.mutable_use() = MakeUse(choices);
  return request;
}

std::vector<v1::UploadRequest> MakeUpload(Choices& choices, const v1::CompileResponse& kernel) {
  v1::UploadHeader header;
  *header.mutable_columns() = MakeColumns(choices, kernel.signature());
  header.set_weighted(header.columns().empty() || choices.OneIn(2));
  *header.mutable_hold() = MakeHold(choices);

  std::vector<v1::UploadRequest> stream(1);
  uint64_t rows = 0;
  do {
    *stream.emplace_back().mutable_batch() =
        MakeBatch(choices, header.columns(), header.weighted());
    rows += stream.back().batch().row_count();
  } while (choices.OneIn(3));
  stream.emplace_back().mutable_commit()->set_row_count(rows);
  if (choices.OneIn(2)) header.set_row_count(rows);
  *stream.front().mutable_header() = header;
  return stream;
}

v1::ReleaseRequest MakeRelease(Choices& choices, const v1::DatasetInfo& dataset) {
  v1::ReleaseRequest request;
  request.set_dataset_id(dataset.id());
  request.set_holder(MakeHolder(choices));
  return request;
}

v1::DeriveRequest MakeDerive(Choices& choices, const v1::CompileResponse& kernel,
                             const v1::DatasetInfo& dataset) {
  v1::DeriveRequest request;
  *request.mutable_source() = MakeReference(choices, dataset);
  *request.mutable_hold() = MakeHold(choices);
  const auto fill = [&](auto* step) {
    step->set_kernel_id(kernel.kernel_id());
    *step->mutable_points() = MakePoints(choices, kernel.signature(), 1);
  };
  const Columns& outputs = kernel.signature().outputs();
  const v1::BaseKind base =
      outputs.size() == 1 ? outputs[0].kind().base() : v1::BASE_KIND_UNSPECIFIED;
  if (choices.OneIn(4) || (base != v1::BASE_KIND_BOOL && base != v1::BASE_KIND_REAL)) {
    fill(request.mutable_add_columns());
  } else if (base == v1::BASE_KIND_BOOL) {
    fill(request.mutable_select());
  } else {
    fill(request.mutable_reweight());
  }
  return request;
}

std::vector<v1::EvaluateRequest> MakeEvaluate(Choices& choices, const v1::CompileResponse& kernel,
                                              const v1::DatasetInfo* dataset) {
  v1::EvaluateHeader header;
  header.set_kernel_id(kernel.kernel_id());
  *header.mutable_points() = MakePoints(choices, kernel.signature(), 3);
  header.set_derivatives(MakeDerivatives(choices));
  header.set_first_row(MakeFirstRow(choices));

  std::vector<v1::EvaluateRequest> stream(1);
  if (dataset != nullptr) {
    *header.mutable_dataset() = MakeReference(choices, *dataset);
  } else {
    *header.mutable_columns() = MakeColumns(choices, kernel.signature());
    do {
      *stream.emplace_back().mutable_batch() = MakeBatch(choices, header.columns(), false);
    } while (choices.OneIn(3));
  }
  *stream.front().mutable_header() = header;
  return stream;
}

v1::Term MakeTerm(Choices& choices, const v1::CompileResponse& kernel,
                  const v1::DatasetInfo& dataset) {
  v1::Term term;
  term.set_kernel_id(kernel.kernel_id());
  *term.mutable_dataset() = MakeReference(choices, dataset);
  *term.mutable_points() = MakePoints(choices, kernel.signature(), 3);
  term.set_summand(MakeSummand(choices));
  term.set_derivatives(MakeDerivatives(choices));
  term.set_first_row(MakeFirstRow(choices));
  if (choices.OneIn(4)) term.mutable_bootstrap()->set_seed(choices.Integer());
  term.set_moments(term.derivatives() != v1::DERIVATIVES_NONE && choices.OneIn(3));
  if (term.moments() && choices.OneIn(2)) {
    term.mutable_matrix_rows()->set_first(choices.Below(3));
    term.mutable_matrix_rows()->set_count(choices.Between(1, 2));
  }
  return term;
}

}  // namespace gradwire::fuzz
