#include <span>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"
#include "server/runtime/summation.h"
#include "server/runtime/work.h"
#include "server/service/calls.h"
#include "server/service/lookup.h"
#include "server/service/messages.h"

namespace gradwire::service {
namespace {

// The results are held as the runtime makes them, as a message, and as that message's bytes.
constexpr double kResultCopies = 3;

// A few bytes can ask for billions of numbers, so this is in floating point, which cannot wrap.
absl::Status ReserveResults(const std::vector<runtime::Term>& terms,
                            const runtime::CallLimits& limits, runtime::Reservation& memory) {
  constexpr double kFramingBytes = 96;  // Of a term, or of a point.
  double bytes = 0;
  uint64_t points = 0;
  for (const runtime::Term& term : terms) {
    const double each = kFramingBytes + runtime::NumbersPerPoint(term) * sizeof(double);
    bytes += kFramingBytes + term.points.count * each;
    points += term.points.count;
  }
  GW_RETURN_IF_ERROR(CheckPointCount(points, limits));
  GW_RETURN_IF_ERROR(CheckResultBytes(bytes, limits));
  return memory.ResizeBytes(kResultCopies * bytes);
}

void WriteSum(const runtime::Term& term, const runtime::PointSum& sum, v1::PointSum& out) {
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
  std::vector<runtime::Term> terms;
  for (const v1::Term& term : request.terms()) {
    terms.push_back({lookup.Kernel(term.kernel_id()), lookup.Dataset(term.dataset()),
                     ReadPoints(term.points()), ReadSumUse(term.summand(), term.derivatives()),
                     term.first_row(), term.moments()});
    terms.back().skip_invalid_search = term.skip_invalid_search();
    terms.back().weighting = static_cast<runtime::Weighting>(term.weighting());
    terms.back().once = term.once();
    if (term.has_bootstrap()) terms.back().bootstrap_seed = term.bootstrap().seed();
    if (term.has_matrix_rows()) {
      terms.back().matrix_rows = {term.matrix_rows().first(), term.matrix_rows().count()};
    }
  }
  GW_RETURN_IF_ERROR(lookup.status());
  const auto blame = [&](size_t term, const absl::Status& status) {
    if (terms.size() == 1 || status.ok()) return status;
    const std::string message = absl::StrCat("term ", term, ": ", status.message());
    return WaitingMayHelp(status) ? Overloaded(message) : absl::Status(status.code(), message);
  };
  for (size_t k = 0; k < terms.size(); ++k)
    GW_RETURN_IF_ERROR(blame(k, runtime::CheckTerm(terms[k], limits)));
  GW_RETURN_IF_ERROR(ReserveResults(terms, limits, memory));

  const runtime::Work work(call.runtime.backend, call.caller);
  const auto write = [&](const runtime::Term& term,
                         std::span<const runtime::PointSum> sums) -> absl::Status {
    GW_ASSIGN_OR_RETURN(const double weights,
                        runtime::WeightSum(call.runtime, work.caller(), term));
    v1::TermResult& result = *response.add_terms();
    result.set_first_row(term.first_row);
    result.set_row_count(term.dataset->row_count);
    result.set_weight_sum(weights);
    for (const runtime::PointSum& sum : sums) WriteSum(term, sum, *result.add_points());
    return absl::OkStatus();
  };
  const absl::Status summed = runtime::SumEach(call.runtime, work.caller(), terms, write);
  return blame(response.terms_size(), summed);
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
