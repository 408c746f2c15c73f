#include "tests/fuzz/make_requests.h"

#include <cmath>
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

// Its axes are columns of the dataset, whatever their kinds.
v1::HistogramRequest MakeHistogram(Choices& choices, const v1::DatasetInfo& dataset) {
  v1::HistogramRequest request;
  v1::Kernel& places = *request.mutable_places();
  places.set_version(1);
  for (const v1::ColumnSchema& column : dataset.columns()) {
    const int slot = places.inputs_size();
    v1::Input& input = *places.add_inputs();
    input.set_name(column.name());
    *input.mutable_kind() = column.kind();
    v1::Value& value = *places.add_values();
    value.set_operation(v1::OPERATION_INPUT);
    value.set_index(slot);
    auto& output = *places.mutable_cache()->add_outputs();
    output.set_name(std::to_string(slot));
    output.set_value(slot);
    v1::HistogramAxis& axis = *request.add_axes();
    double edge = choices.Real();
    for (uint32_t k = choices.Below(6); k > 0; --k)
      axis.add_edges(edge += std::abs(choices.Real()));
    if (choices.OneIn(2)) break;
  }
  request.set_counts(choices.OneIn(2));
  return request;
}

v1::Derivatives MakeDerivatives(Choices& choices) {
  if (choices.OneIn(12)) return v1::DERIVATIVES_HESSIAN;
  return choices.OneIn(2) ? v1::DERIVATIVES_GRADIENT : v1::DERIVATIVES_NONE;
}

v1::Summand MakeSummand(Choices& choices) {
  if (choices.OneIn(8)) return v1::SUMMAND_HALF_SQUARE;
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

void AddParameter(Choices& choices, const std::string& name, bool fixed, v1::Likelihood& out) {
  v1::LikelihoodParameter& parameter = *out.add_parameters();
  parameter.set_name(name);
  parameter.set_value(choices.Real());
  parameter.set_fixed(fixed);
  if (choices.OneIn(3)) {
    parameter.mutable_bounds()->set_low(parameter.value() - choices.Below(3));
    parameter.mutable_bounds()->set_high(parameter.value() + choices.Between(1, 3));
    parameter.set_periodic(choices.OneIn(3));
    if (choices.OneIn(4)) *parameter.mutable_start_range() = parameter.bounds();
  }
}

// Now and then an integral stands for a free parameter.
v1::BoundKernel MakeBinding(Choices& choices, const v1::CompileResponse& kernel,
                            const v1::Likelihood& likelihood) {
  v1::BoundKernel bound;
  bound.set_kernel_id(kernel.kernel_id());
  const int free = kernel.signature().free_parameters_size();
  for (int k = 0; k < free; ++k) {
    const bool integral = !likelihood.integrals().empty() && choices.OneIn(3);
    bound.add_free_arguments(
        integral ? likelihood.parameters_size() + choices.Below(likelihood.integrals_size()) : k);
  }
  for (int k = free; k < likelihood.parameters_size(); ++k) bound.add_fixed_arguments(k);
  return bound;
}

v1::Likelihood MakeLikelihood(Choices& choices, const v1::CompileResponse& kernel,
                              const v1::DatasetInfo& dataset) {
  v1::Likelihood likelihood;
  const v1::Signature& signature = kernel.signature();
  for (const std::string& name : signature.free_parameters()) {
    AddParameter(choices, name, choices.OneIn(6), likelihood);
  }
  for (const std::string& name : signature.fixed_parameters()) {
    AddParameter(choices, name, true, likelihood);
  }
  v1::LikelihoodDataset& events = *likelihood.add_datasets();
  events.set_weighted(dataset.weighted());
  events.set_counts(choices.OneIn(6));
  events.set_origin_size(choices.OneIn(8) ? choices.Below(1000) : dataset.row_count());
  if (choices.OneIn(3)) events.set_exact(choices.OneIn(2));
  likelihood.set_errors(static_cast<v1::ErrorMethod>(choices.Below(3)));
  do {
    v1::DatasetShard& shard = *events.add_shards();
    *shard.mutable_dataset() = MakeReference(choices, dataset);
    shard.set_first_row(MakeFirstRow(choices));
  } while (choices.OneIn(8));
  while (choices.OneIn(4)) {
    const v1::BoundKernel integrand = MakeBinding(choices, kernel, likelihood);
    *likelihood.add_integrals()->mutable_kernel() = integrand;
  }
  if (choices.OneIn(16) && !signature.inputs().empty()) {
    v1::Recount& recount = *events.add_recounts();
    recount.set_column(signature.inputs(0).name());
    *recount.mutable_mean() = MakeBinding(choices, kernel, likelihood);
  }
  do {
    v1::LikelihoodPart& part = *likelihood.add_parts();
    const auto form = static_cast<v1::PartForm>(choices.Between(
        1, signature.inputs().empty() ? v1::PART_FORM_YIELD : v1::PART_FORM_LEAST_SQUARES));
    part.set_form(form);
    *part.mutable_kernel() = MakeBinding(choices, kernel, likelihood);
    if (form <= v1::PART_FORM_LEAST_SQUARES) part.set_data(0);
    if (form == v1::PART_FORM_NORMALISED || form == v1::PART_FORM_EXTENDED) part.set_simulation(0);
    if (form == v1::PART_FORM_YIELD) part.set_density(choices.Below(likelihood.parts_size() + 1));
    for (const auto& input : signature.inputs()) {
      if (form != v1::PART_FORM_DENSITY || !choices.OneIn(8)) continue;
      v1::Observable& x = *part.add_observables();
      x.set_column(input.name());
      for (const double end : {0.0, 1.0}) x.add_ends(choices.OneIn(4) ? choices.Real() : end);
    }
    if (choices.OneIn(8)) part.set_scale(choices.Real());
  } while (choices.OneIn(4));
  return likelihood;
}

v1::FitTask MakeTask(Choices& choices, const v1::Likelihood& likelihood) {
  v1::FitTask task;
  v1::Draw draw;
  draw.set_seed(choices.Integer());
  if (choices.OneIn(5)) {
    *task.mutable_bootstrap()->mutable_draw() = draw;
    task.mutable_bootstrap()->set_data(!choices.OneIn(4));
    task.mutable_bootstrap()->set_simulation(choices.OneIn(2));
  } else if (choices.OneIn(4) && !likelihood.parameters().empty()) {
    const int held = choices.Below(likelihood.parameters_size());
    task.mutable_profile()->set_parameter(held);
    task.mutable_profile()->set_value(likelihood.parameters(held).value() + choices.Below(2));
    for (const v1::LikelihoodParameter& parameter : likelihood.parameters()) {
      if (!parameter.fixed()) task.mutable_profile()->add_covariance(choices.Real());
    }
  } else if (choices.OneIn(8)) {
    v1::ProfileInterval& interval = *task.mutable_interval();
    interval.mutable_centre()->set_parameter(choices.Below(likelihood.parameters_size() + 1));
    interval.set_rise(choices.OneIn(8) ? choices.Real() : 0.5);
    interval.set_step(choices.OneIn(8) ? choices.Real() : 1);
    if (choices.OneIn(2)) {
      interval.set_companion(choices.Below(likelihood.parameters_size() + 1));
      for (const v1::LikelihoodParameter& parameter : likelihood.parameters()) {
        if (!parameter.fixed()) interval.mutable_centre()->add_covariance(choices.Real());
      }
    }
  } else if (choices.OneIn(8)) {
    task.mutable_test()->set_parameter(choices.Below(likelihood.parameters_size() + 1));
    while (choices.OneIn(2)) task.mutable_test()->add_values(choices.Real());
  } else {
    task.mutable_minimum()->set_may_leave_out_simulation(choices.OneIn(2));
    if (choices.OneIn(3)) *task.mutable_minimum()->mutable_random_start() = draw;
  }
  if (choices.OneIn(6)) {
    v1::PseudoData& wanted = *task.mutable_pseudo_data();
    for (const auto& parameter : likelihood.parameters()) wanted.add_values(parameter.value());
    if (!choices.OneIn(4)) *wanted.mutable_draw() = draw;
    if (choices.OneIn(4)) {
      wanted.set_truth(choices.Below(2));
      *wanted.mutable_truth_values() = wanted.values();
    }
  }
  return task;
}

}  // namespace

v1::CompileRequest MakeCompile(Choices& choices, const ir::Limits& limits) {
  v1::CompileRequest request;
  if (const auto kernel = MakeKernel(choices, 5, limits)) {
    *request.mutable_kernel() = ir::ToProto(*kernel);
  }
  while (choices.OneIn(6)) *request.add_uses() = MakeUse(choices);
  request.set_keep_only(choices.OneIn(8));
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
  if (choices.OneIn(3)) {
    *header.mutable_events() = MakeBatch(choices, header.columns(), header.weighted());
    *stream.front().mutable_header() = header;
    return stream;
  }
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

v1::RenewRequest MakeRenew(Choices& choices, const v1::DatasetInfo& dataset) {
  v1::RenewRequest request;
  while (!choices.OneIn(3) && request.datasets_size() < 4) {
    *request.add_datasets() = MakeReference(choices, dataset);
  }
  return request;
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
  if (choices.OneIn(4)) term.set_weighting(static_cast<v1::Weighting>(choices.Between(1, 3)));
  term.set_once(choices.OneIn(8));
  term.set_only_moments(choices.OneIn(8));
  if (choices.OneIn(8)) {
    term.clear_kernel_id();
    for (const v1::ColumnSchema& column : dataset.columns())
      term.mutable_survey()->add_columns(column.name());
    term.mutable_survey()->set_spacing(choices.OneIn(2));
    term.mutable_survey()->set_ends(choices.OneIn(2));
    term.mutable_survey()->set_sketch_size(choices.Below(20));
  }
  if (choices.OneIn(8)) {
    if (choices.OneIn(3)) term.clear_kernel_id();
    *term.mutable_histogram() = MakeHistogram(choices, dataset);
  }
  term.set_moments(term.derivatives() != v1::DERIVATIVES_NONE && choices.OneIn(3));
  if (term.moments() && choices.OneIn(2)) {
    term.mutable_matrix_rows()->set_first(choices.Below(3));
    term.mutable_matrix_rows()->set_count(choices.Between(1, 2));
  }
  return term;
}

v1::EvaluateLikelihoodRequest MakeEvaluateLikelihood(Choices& choices,
                                                     const v1::CompileResponse& kernel,
                                                     const v1::DatasetInfo& dataset) {
  v1::EvaluateLikelihoodRequest request;
  request.set_relayed(choices.OneIn(6));
  do {
    v1::LikelihoodQuery& query = *request.add_queries();
    *query.mutable_likelihood() = MakeLikelihood(choices, kernel, dataset);
    v1::Signature signature;
    for (const v1::LikelihoodParameter& parameter : query.likelihood().parameters()) {
      parameter.fixed() ? signature.add_fixed_parameters() : signature.add_free_parameters();
    }
    *query.mutable_points() = MakePoints(choices, signature, 3);
    query.set_derivatives(MakeDerivatives(choices));
    query.set_find_faults(choices.OneIn(2));
    query.set_noise(query.derivatives() == v1::DERIVATIVES_GRADIENT && choices.OneIn(3));
  } while (choices.OneIn(4));
  return request;
}

v1::FitRequest MakeFit(Choices& choices, const v1::CompileResponse& kernel,
                       const v1::DatasetInfo& dataset) {
  v1::FitRequest request;
  v1::FitHeader& header = *request.mutable_header();
  *header.add_likelihoods() = MakeLikelihood(choices, kernel, dataset);
  do {
    *header.add_tasks() = MakeTask(choices, header.likelihoods(0));
  } while (choices.OneIn(3));
  header.set_report_progress(choices.OneIn(2));
  header.set_relayed(choices.OneIn(4));
  return request;
}

v1::RelayedSums MakeRelayedSums(Choices& choices,
                                const google::protobuf::RepeatedPtrField<v1::Term>& wanted) {
  v1::RelayedSums sums;
  if (choices.OneIn(16)) {
    sums.set_failure_code(choices.Between(1, 16));
    sums.set_failure_message(choices.OneIn(2) ? "refused" : "");
    return sums;
  }
  const auto fill = [&](google::protobuf::RepeatedField<double>* numbers, int count) {
    for (int k = 0; k < count; ++k) numbers->Add(choices.Real());
  };
  for (const v1::Term& term : wanted) {
    v1::TermResult& result = *sums.add_results();
    result.set_row_count(choices.Integer());
    result.set_weight_sum(choices.Real());
    if (term.points().count() == 0) continue;  // A survey has none.
    const int side = term.points().free_values_size() / term.points().count();
    for (uint32_t k = 0; k < term.points().count(); ++k) {
      v1::PointSum& point = *result.add_points();
      point.set_value(choices.Real());
      if (term.derivatives() != v1::DERIVATIVES_NONE) fill(point.mutable_gradient(), side);
      if (term.derivatives() == v1::DERIVATIVES_HESSIAN) fill(point.mutable_hessian(), side * side);
      if (choices.OneIn(8)) point.mutable_invalid()->set_count(choices.Integer());
      if (!term.moments()) continue;
      point.mutable_moments()->set_weight_squares(choices.Real());
      fill(point.mutable_moments()->mutable_gradient(), side);
      fill(point.mutable_moments()->mutable_outer(), side * side);
    }
  }
  return sums;
}

}  // namespace gradwire::fuzz
