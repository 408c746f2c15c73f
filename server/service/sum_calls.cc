#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"
#include "server/fit/survey.h"
#include "server/runtime/summation.h"
#include "server/runtime/work.h"
#include "server/service/calls.h"
#include "server/service/histogram.h"
#include "server/service/lookup.h"
#include "server/service/messages.h"

namespace gradwire::service {
namespace {

// The results are held as the runtime makes them, as a message, and as that message's bytes.
constexpr double kResultCopies = 3;

// A few bytes can ask for billions of numbers, so this is in floating point, which cannot wrap.
absl::Status ReserveResults(const v1::SumRequest& request,
                            const std::vector<runtime::SumTask>& terms,
                            const runtime::CallLimits& limits, runtime::Reservation& memory) {
  constexpr double kFramingBytes = 96;  // Of a term, or of a point.
  double bytes = 0;
  uint64_t points = 0;
  for (int k = 0; k < request.terms_size(); ++k) {
    if (request.terms(k).has_survey()) {
      bytes += fit::MostSurveyBytes(request.terms(k).survey());
      continue;
    }
    if (request.terms(k).has_histogram()) {
      bytes += HistogramBytes(request.terms(k).histogram(), terms[k]);
      continue;
    }
    const double each = kFramingBytes + runtime::NumbersPerPoint(terms[k]) * sizeof(double);
    bytes += kFramingBytes + terms[k].points.count * each;
    points += terms[k].points.count;
  }
  GW_RETURN_IF_ERROR(CheckPointCount(points, limits));
  GW_RETURN_IF_ERROR(CheckResultBytes(bytes, limits));
  return memory.ResizeBytes(kResultCopies * bytes);
}

bool IsPlainSum(const v1::Term& term) { return !term.has_survey() && !term.has_histogram(); }

// That of a survey has no kernel, and that of a histogram need not.
absl::StatusOr<runtime::SumTask> ReadTerm(const Call& call, const v1::Term& sent, Lookup& lookup) {
  runtime::SumTask term{.points = ReadPoints(sent.points()),
                        .use = ReadSumUse(sent.summand(), sent.derivatives()),
                        .first_row = sent.first_row(),
                        .moments = sent.moments(),
                        .skip_invalid_search = sent.skip_invalid_search(),
                        .weighting = static_cast<runtime::Weighting>(sent.weighting()),
                        .once = sent.once(),
                        .only_moments = sent.only_moments()};
  if (sent.has_kernel() + sent.has_survey() + !sent.kernel_id().empty() > 1) {
    return absl::InvalidArgumentError("a term has only one of kernel_id, kernel and survey");
  }
  if (sent.has_survey() && sent.has_histogram()) {
    return absl::InvalidArgumentError("a term cannot be both a survey and a histogram");
  }
  if (sent.has_kernel()) {
    GW_ASSIGN_OR_RETURN(term.kernel, AddKernel(call, sent.kernel()));
  } else if (IsPlainSum(sent) || !sent.kernel_id().empty()) {
    term.kernel = lookup.Kernel(sent.kernel_id());
  }
  term.dataset = lookup.Dataset(sent.dataset());
  if (sent.has_bootstrap()) term.bootstrap = {sent.bootstrap().seed(), sent.bootstrap().counts()};
  if (sent.has_matrix_rows()) {
    term.matrix_rows = {sent.matrix_rows().first(), sent.matrix_rows().count()};
  }
  return term;
}

void WriteSum(const runtime::SumTask& term, const runtime::PointSum& sum, v1::PointSum& out) {
  const ir::Kernel& kernel = *term.kernel.kernel;
  auto part = sum.parts.begin();
  out.set_value(*part++);
  if (kernel.KindOf(kernel.root()).is_complex()) out.set_value_imag(*part++);
  out.mutable_gradient()->Reserve((sum.parts.end() - part) / kernel.derivative_kind().parts());
  while (part != sum.parts.end()) {
    out.add_gradient(*part++);
    if (kernel.derivative_kind().is_complex()) out.add_gradient_imag(*part++);
  }
  for (part = sum.hessian.begin(); part != sum.hessian.end();) {
    out.add_hessian(*part++);
    if (kernel.derivative_kind().is_complex()) out.add_hessian_imag(*part++);
  }
  if (term.moments) {
    const auto outer = sum.moments.begin() + 1 + kernel.free_count();
    out.mutable_moments()->set_weight_squares(sum.moments[0]);
    out.mutable_moments()->mutable_gradient()->Add(sum.moments.begin() + 1, outer);
    out.mutable_moments()->mutable_outer()->Add(outer, sum.moments.end());
  }
  WriteInvalid(sum.invalid, *term.dataset, term.first_row, out);
}

// `memory` is for the response.
absl::Status Answer(const Call& call, const v1::SumRequest& request, v1::SumResponse& response,
                    runtime::Reservation& memory) {
  const runtime::CallLimits& limits = call.runtime.call_limits;
  if (request.terms().empty()) return absl::InvalidArgumentError("the request has no terms");
  if (std::cmp_greater(request.terms_size(), limits.terms)) {
    return absl::ResourceExhaustedError(absl::StrCat("the request has ", request.terms_size(),
                                                     " terms, but the limit is ", limits.terms,
                                                     " (--max_terms)"));
  }
  Lookup lookup(call.runtime, call.caller);
  std::vector<runtime::SumTask> terms;
  const auto blame = [&](size_t term, const absl::Status& status) {
    if (request.terms_size() == 1 || status.ok()) return status;
    const std::string message = absl::StrCat("term ", term, ": ", status.message());
    return WaitingMayHelp(status) ? Overloaded(message) : absl::Status(status.code(), message);
  };
  for (const v1::Term& sent : request.terms()) {
    absl::StatusOr<runtime::SumTask> term = ReadTerm(call, sent, lookup);
    GW_RETURN_IF_ERROR(blame(terms.size(), term.status()));
    terms.push_back(*std::move(term));
  }
  GW_RETURN_IF_ERROR(lookup.status());
  for (size_t k = 0; k < terms.size(); ++k) {
    if (terms[k].kernel.kernel == nullptr) continue;
    GW_RETURN_IF_ERROR(blame(k, runtime::CheckTerm(terms[k], limits)));
  }
  GW_RETURN_IF_ERROR(ReserveResults(request, terms, limits, memory));

  const runtime::Work work(call.runtime.backend, call.caller);
  const auto add_result = [&](const runtime::SumTask& term, double weights) -> v1::TermResult& {
    v1::TermResult& result = *response.add_terms();
    result.set_first_row(term.first_row);
    result.set_row_count(term.dataset->row_count);
    result.set_weight_sum(weights);
    return result;
  };
  const auto write = [&](const runtime::SumTask& term,
                         std::span<const runtime::PointSum> sums) -> absl::Status {
    GW_ASSIGN_OR_RETURN(const double weights,
                        runtime::WeightSum(call.runtime, work.caller(), term));
    v1::TermResult& result = add_result(term, weights);
    for (const runtime::PointSum& sum : sums) WriteSum(term, sum, *result.add_points());
    return absl::OkStatus();
  };
  // One survey or histogram, or all the sums up to the next of those.
  const auto answer_more = [&]() -> absl::Status {
    const auto next = terms.begin() + response.terms_size();
    const auto sent = request.terms().begin() + response.terms_size();
    if (IsPlainSum(*sent)) {
      const auto count = std::find_if_not(sent, request.terms().end(), IsPlainSum) - sent;
      return runtime::SumEach(call.runtime, work.caller(), {next, next + count}, write);
    }
    if (sent->has_histogram()) {
      GW_ASSIGN_OR_RETURN(const auto places, AddKernel(call, sent->histogram().places()));
      GW_ASSIGN_OR_RETURN(v1::Histogram filled, FillHistogram(call.runtime, work.caller(), *next,
                                                              places, sent->histogram()));
      *add_result(*next, next->dataset->weight_sum).mutable_histogram() = std::move(filled);
      return absl::OkStatus();
    }
    GW_ASSIGN_OR_RETURN(v1::Survey survey,
                        fit::SurveyOf(call.runtime, work.caller(), *next->dataset, next->first_row,
                                      sent->survey()));
    *add_result(*next, next->dataset->weight_sum).mutable_survey() = std::move(survey);
    return absl::OkStatus();
  };
  while (response.terms_size() < request.terms_size()) {
    const absl::Status status = answer_more();
    GW_RETURN_IF_ERROR(blame(response.terms_size(), status));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Handle(const Call& call, SumsStream& stream) {
  runtime::MemoryBudget::Share& share = call.runtime.call_memory.Of(call.caller.tenant);
  for (v1::SumRequest request;;) {
    GW_ASSIGN_OR_RETURN(const bool more, stream.Read(request));
    if (!more) return absl::OkStatus();
    runtime::Reservation memory(share);  // Until the client has taken the response.
    v1::SumResponse response;
    GW_RETURN_IF_ERROR(Answer(call, request, response, memory));
    GW_RETURN_IF_ERROR(stream.Write(response));
  }
}

}  // namespace gradwire::service
