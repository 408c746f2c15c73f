#include "client/cpp/parcels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

// The matrices of one response. Every further piece repeats the pass over the events, so this is
// large, but well under a server's usual limit.
constexpr uint64_t kMatrixBytes = 16 << 20;

// Far more than a term's ids, which keeps the count of terms modest.
constexpr uint64_t kBytesPerTerm = 1024;

Load LoadOf(const v1::Term& term, const CompiledKernel& kernel) {
  const uint64_t points = term.points().count();
  const uint64_t rows =
      term.has_matrix_rows() ? term.matrix_rows().count() : kernel.model().kernel().free_count();
  const uint64_t row_bytes =
      kernel.BytesPerMatrixRow(term.derivatives() == v1::DERIVATIVES_HESSIAN, term.moments());
  return {kBytesPerTerm + points * kernel.bytes_per_point() +
              term.points().fixed_values_size() * sizeof(double),
          points * rows * row_bytes, points, 1};
}

Load LoadOf(const v1::Term& term) {
  constexpr uint64_t kSurveyBytes = 32 << 10;
  const uint64_t points = term.points().count(), numbers = term.points().free_values_size();
  const uint64_t matrices =
      (term.derivatives() == v1::DERIVATIVES_HESSIAN ? 1 : 0) + (term.moments() ? 1 : 0);
  return {kBytesPerTerm + 2 * term.ByteSizeLong() + (term.has_survey() ? kSurveyBytes : 0),
          points == 0 ? 0 : matrices * numbers * (numbers / points) * sizeof(double), points, 1};
}

absl::Status CheckCovers(const v1::TermResult& result, const v1::Term& term, const Shard& shard) {
  const uint64_t row_count = shard.info().row_count();
  if (result.first_row() != term.first_row() || result.row_count() != row_count) {
    return BadAnswer(absl::StrCat("a sum covers ", result.row_count(), " events from row ",
                                  result.first_row(), ", not ", row_count, " from row ",
                                  term.first_row()));
  }
  if (std::cmp_not_equal(result.points_size(), term.points().count())) {
    return BadAnswer(
        absl::StrCat("it has ", result.points_size(), " points, not ", term.points().count()));
  }
  return absl::OkStatus();
}

}  // namespace

Load RoomOf(const Cluster& cluster) {
  // The server holds a response three times over, beside the sums' own memory.
  const uint64_t memory = cluster.Within("tenant_call_memory_bytes", UINT64_MAX) / 8;
  const uint64_t half = cluster.Within("result_bytes", memory) / 2;
  return {std::min(kChunkBytes, half), std::min(kMatrixBytes, half),
          cluster.Within("points", UINT64_MAX), cluster.Within("terms", UINT64_MAX)};
}

void Parcels::Add(v1::Term term, const CompiledKernel* kernel, const Shard& shard,
                  const Holding& holding) {
  if (kernel != nullptr) term.set_kernel_id(kernel->id());
  *term.mutable_dataset() = holding.reference();
  term.set_first_row(holding.first_row());

  constexpr std::array kMeasures = {&Load::bytes, &Load::matrix_bytes, &Load::points, &Load::terms};
  const Load load = kernel != nullptr ? LoadOf(term, *kernel) : LoadOf(term);
  const auto overflows = [&](const auto measure) {
    return parcels_.back().load.*measure + load.*measure > room_.*measure;
  };
  if (parcels_.empty() || std::ranges::any_of(kMeasures, overflows)) parcels_.emplace_back();
  Parcel& parcel = parcels_.back();
  for (const auto measure : kMeasures) parcel.load.*measure += load.*measure;
  parcel.shards.push_back(&shard);
  if (kernel != nullptr) parcel.needs.push_back(kernel);
  parcel.needs.push_back(&holding);
  *parcel.request.add_terms() = std::move(term);
}

absl::Status Parcels::Send(const Connection& replica,
                           absl::FunctionRef<absl::Status(size_t, v1::TermResult&)> read) const {
  size_t number = 0;
  for (const Parcel& parcel : parcels_) {
    v1::SumResponse response;
    GW_RETURN_IF_ERROR(
        replica.Retry(parcel.needs, [&] { return replica.Call(parcel.request, response); }));
    if (response.terms_size() != parcel.request.terms_size()) {
      return BadAnswer("it has another number of terms than was sent");
    }
    for (int k = 0; k < response.terms_size(); ++k) {
      v1::TermResult& result = *response.mutable_terms(k);
      GW_RETURN_IF_ERROR(CheckCovers(result, parcel.request.terms(k), *parcel.shards[k]));
      GW_RETURN_IF_ERROR(read(number++, result));
    }
  }
  return absl::OkStatus();
}

}  // namespace gradwire::internal
