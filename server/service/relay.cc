#include "server/service/relay.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"

namespace gradwire::service {
namespace {

// Of the terms that are wanted at once, with their results. It is well within a message.
constexpr double kMostBytes = 8 << 20;

double BytesOf(const fit::Sum& sum) {
  constexpr double kFraming = 256;
  const fit::Totals& totals = sum.totals;
  const double numbers = sum.points.entries.size() + sum.fixed.size() +
                         totals.gradients.entries.size() + totals.hessians.entries.size() +
                         totals.moments.entries.size();
  return sum.dataset->shards.size() * (kFraming * (1 + sum.points.rows) + numbers * sizeof(double));
}

void Write(const fit::Sum& sum, const fit::Shard& shard, v1::Term& term) {
  using backends::Reduction;
  term.set_kernel_id(sum.kernel->id);
  *term.mutable_dataset() = shard.sent.dataset();
  term.set_first_row(shard.sent.first_row());
  v1::Points& points = *term.mutable_points();
  points.set_count(sum.points.rows);
  points.mutable_free_values()->Add(sum.points.entries.begin(), sum.points.entries.end());
  points.mutable_fixed_values()->Add(sum.fixed.begin(), sum.fixed.end());
  if (sum.reduction == Reduction::kSumOfLogs) term.set_summand(v1::SUMMAND_LOG);
  if (sum.reduction == Reduction::kSumOfHalfSquares) term.set_summand(v1::SUMMAND_HALF_SQUARE);
  if (sum.order > 0) {
    term.set_derivatives(sum.order == 1 ? v1::DERIVATIVES_GRADIENT : v1::DERIVATIVES_HESSIAN);
  }
  term.set_moments(sum.moments);
  if (sum.bootstrap_seed) term.mutable_bootstrap()->set_seed(*sum.bootstrap_seed);
  term.set_skip_invalid_search(!sum.find_invalid);
  term.set_weighting(static_cast<v1::Weighting>(sum.weighting));
  term.set_once(sum.once);
}

absl::Status AddNumbers(const char* what, const google::protobuf::RepeatedField<double>& numbers,
                        std::span<double> totals) {
  if (std::cmp_not_equal(numbers.size(), totals.size())) {
    return absl::InvalidArgumentError(absl::StrCat("a relayed result has ", numbers.size(),
                                                   " numbers of ", what, " where ", totals.size(),
                                                   " were wanted"));
  }
  if (!totals.empty()) fit::AddScaled(totals, 1, {numbers.data(), totals.size()});
  return absl::OkStatus();
}

absl::Status Add(const v1::TermResult& result, const fit::Shard& shard, fit::Sum& sum) {
  fit::Totals& totals = sum.totals;
  if (std::cmp_not_equal(result.points_size(), sum.points.rows)) {
    return absl::InvalidArgumentError(absl::StrCat("a relayed result has ", result.points_size(),
                                                   " points where ", sum.points.rows,
                                                   " were wanted"));
  }
  totals.rows += result.row_count();
  totals.weight_sum += result.weight_sum();
  for (int k = 0; k < result.points_size(); ++k) {
    const v1::PointSum& point = result.points(k);
    totals.values[k] += point.value();
    GW_RETURN_IF_ERROR(AddNumbers("gradient", point.gradient(), totals.gradients[k]));
    GW_RETURN_IF_ERROR(AddNumbers("Hessian", point.hessian(), totals.hessians[k]));
    if (sum.moments) {
      const std::span<double> moments = totals.moments[k];
      moments[0] += point.moments().weight_squares();
      GW_RETURN_IF_ERROR(
          AddNumbers("moments", point.moments().gradient(), moments.subspan(1, sum.side())));
      GW_RETURN_IF_ERROR(
          AddNumbers("moments", point.moments().outer(), moments.subspan(1 + sum.side())));
    }
    if (sum.find_invalid && point.invalid().count() > 0) {
      totals.invalid[k].Add({point.invalid().count(), point.invalid().first_row(), &shard});
    }
  }
  return absl::OkStatus();
}

// Whatever its code, the client has said that it is for good.
absl::Status RefusalOf(const v1::RelayedSums& answer) {
  constexpr size_t kMostMessageBytes = 2000;
  const bool fits = answer.failure_message().size() <= kMostMessageBytes;
  const std::string message = fits ? answer.failure_message() : "a relayed sum was refused";
  for (const auto code : {absl::StatusCode::kResourceExhausted, absl::StatusCode::kUnimplemented}) {
    if (answer.failure_code() == static_cast<uint32_t>(code)) return {code, message};
  }
  return absl::InvalidArgumentError(message);
}

}  // namespace

absl::Status RelayedSums::AddShards(std::span<fit::Sum* const> sums) {
  while (!sums.empty()) {
    size_t count = 1;
    for (double bytes = BytesOf(*sums[0]); count < sums.size(); ++count) {
      bytes += BytesOf(*sums[count]);
      if (bytes > kMostBytes) break;
    }
    GW_RETURN_IF_ERROR(AddAtOnce(sums.first(count)));
    sums = sums.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status RelayedSums::AddAtOnce(std::span<fit::Sum* const> sums) {
  Terms terms;
  for (const fit::Sum* sum : sums) {
    for (const fit::Shard& shard : sum->dataset->shards) Write(*sum, shard, *terms.Add());
  }
  GW_RETURN_IF_ERROR(caller_.cancellation.Rest());
  GW_ASSIGN_OR_RETURN(const v1::RelayedSums answer, fetch_(terms));
  GW_RETURN_IF_ERROR(caller_.cancellation.Check());
  if (answer.failure_code() == 0) {
    auto result = answer.results().begin();
    for (fit::Sum* sum : sums) {
      for (const fit::Shard& shard : sum->dataset->shards) {
        GW_RETURN_IF_ERROR(Add(*result++, shard, *sum));
      }
    }
  } else if (sums.size() == 1) {
    sums[0]->totals.refusal = RefusalOf(answer);
  } else {
    for (size_t k = 0; k < sums.size(); ++k) GW_RETURN_IF_ERROR(AddAtOnce(sums.subspan(k, 1)));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::service
