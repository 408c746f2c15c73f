#include "server/service/relay.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/proto.h"
#include "gradwire/status_macros.h"
#include "server/fit/survey.h"

namespace gradwire::service {
namespace {

// Of the terms that are wanted at once, with their results. It is well within a message.
constexpr double kMostBytes = 8 << 20;

constexpr double kFramingBytes = 256;  // Of a term, or of a point.

double BytesPerPoint(const fit::Sum& sum) {
  const fit::Totals& totals = sum.totals;
  return kFramingBytes +
         sizeof(double) * static_cast<double>(sum.side() + totals.gradients.columns +
                                              totals.hessians.columns + totals.moments.columns);
}

void Write(const RelayedSums::Piece& piece, v1::Term& term) {
  const fit::Sum& sum = *piece.sum;
  const fit::Shard& shard = *piece.shard;
  using backends::Reduction;
  if (sum.made) {
    *term.mutable_kernel() = ir::ToProto(*sum.kernel->kernel);
  } else {
    term.set_kernel_id(sum.kernel->id);
  }
  *term.mutable_dataset() = shard.sent.dataset();
  term.set_first_row(shard.sent.first_row());
  v1::Points& points = *term.mutable_points();
  points.set_count(piece.count);
  const auto free =
      std::span(sum.points.entries).subspan(piece.first * sum.side(), piece.count * sum.side());
  points.mutable_free_values()->Add(free.begin(), free.end());
  points.mutable_fixed_values()->Add(sum.fixed.begin(), sum.fixed.end());
  if (sum.reduction == Reduction::kSumOfLogs) term.set_summand(v1::SUMMAND_LOG);
  if (sum.reduction == Reduction::kSumOfHalfSquares) term.set_summand(v1::SUMMAND_HALF_SQUARE);
  if (sum.order > 0) {
    term.set_derivatives(sum.order == 1 ? v1::DERIVATIVES_GRADIENT : v1::DERIVATIVES_HESSIAN);
  }
  term.set_moments(sum.moments);
  term.set_only_moments(sum.only_moments);
  if (sum.bootstrap) {
    term.mutable_bootstrap()->set_seed(sum.bootstrap->seed);
    term.mutable_bootstrap()->set_counts(sum.bootstrap->counts);
  }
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

absl::Status Add(const v1::TermResult& result, const RelayedSums::Piece& piece) {
  fit::Sum& sum = *piece.sum;
  fit::Totals& totals = sum.totals;
  if (std::cmp_not_equal(result.points_size(), piece.count)) {
    return absl::InvalidArgumentError(absl::StrCat("a relayed result has ", result.points_size(),
                                                   " points where ", piece.count, " were wanted"));
  }
  if (piece.first == 0) {
    totals.rows += result.row_count();
    totals.weight_sum += result.weight_sum();
  }
  for (size_t k = piece.first; k < piece.first + piece.count; ++k) {
    const v1::PointSum& point = result.points(static_cast<int>(k - piece.first));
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
      totals.invalid[k].Add({point.invalid().count(), point.invalid().first_row(), piece.shard});
    }
  }
  return absl::OkStatus();
}

// Whatever its code, the client has said that it is for good.
absl::Status RefusalOf(const v1::RelayedSums& answer) {
  constexpr size_t kMostMessageBytes = 2000;
  const std::string& given = answer.failure_message();
  const bool usable = !given.empty() && given.size() <= kMostMessageBytes;
  const std::string message = usable ? given : "a relayed sum was refused";
  for (const auto code : {absl::StatusCode::kResourceExhausted, absl::StatusCode::kUnimplemented}) {
    if (answer.failure_code() == static_cast<uint32_t>(code)) return {code, message};
  }
  return absl::InvalidArgumentError(message);
}

absl::Status CheckSurvey(const v1::Survey& survey, const v1::SurveyRequest& request) {
  const auto is_short = [](const v1::ColumnEnds& ends) {
    const auto finite = [](double value) { return std::isfinite(value); };
    return std::max(ends.lowest_size(), ends.highest_size()) <= fit::kEndsKept &&
           std::ranges::all_of(ends.lowest(), finite) &&
           std::ranges::all_of(ends.highest(), finite);
  };
  if (survey.ends_size() == request.columns_size() &&
      std::ranges::all_of(survey.ends(), is_short) &&
      std::cmp_less_equal(std::max(survey.row_sketch_size(), survey.value_sketch_size()),
                          request.sketch_size())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("a relayed result is not the survey that was wanted");
}

}  // namespace

absl::StatusOr<v1::RelayedSums> RelayedSums::Ask(Terms& terms) {
  GW_RETURN_IF_ERROR(caller_.cancellation.Rest());
  GW_ASSIGN_OR_RETURN(v1::RelayedSums answer, fetch_(terms));
  GW_RETURN_IF_ERROR(caller_.cancellation.Check());
  return answer;
}

absl::Status RelayedSums::Survey(std::span<fit::WantedSurvey* const> surveys) {
  Terms terms;
  std::vector<fit::WantedSurvey*> owners;
  double bytes = 0;
  const auto ask = [&]() -> absl::Status {
    if (owners.empty()) return absl::OkStatus();
    GW_ASSIGN_OR_RETURN(const v1::RelayedSums answer, Ask(terms));
    if (answer.failure_code() != 0) return RefusalOf(answer);
    for (size_t k = 0; k < owners.size(); ++k) {
      const v1::TermResult& result = answer.results(static_cast<int>(k));
      GW_RETURN_IF_ERROR(CheckSurvey(result.survey(), owners[k]->request));
      owners[k]->Add(result.survey(), result.row_count());
    }
    terms.Clear();
    owners.clear();
    bytes = 0;
    return absl::OkStatus();
  };
  for (fit::WantedSurvey* wanted : surveys) {
    for (const fit::Shard& shard : wanted->dataset->shards) {
      v1::Term& term = *terms.Add();
      *term.mutable_dataset() = shard.sent.dataset();
      term.set_first_row(shard.sent.first_row());
      *term.mutable_survey() = wanted->request;
      owners.push_back(wanted);
      bytes += term.ByteSizeLong() + fit::MostSurveyBytes(wanted->request);
      if (bytes > kMostBytes) GW_RETURN_IF_ERROR(ask());
    }
  }
  return ask();
}

absl::Status RelayedSums::AddShards(std::span<fit::Sum* const> sums) {
  const double most_bytes = std::min<double>(kMostBytes, runtime_.call_limits.result_bytes);
  std::vector<Piece> pieces;
  double bytes = 0;
  for (fit::Sum* sum : sums) {
    const double each = BytesPerPoint(*sum);
    const size_t most = std::clamp<double>(most_bytes / each, 1, runtime_.call_limits.points);
    for (const fit::Shard& shard : sum->dataset->shards) {
      for (size_t first = 0; first < sum->points.rows && sum->totals.refusal.ok(); first += most) {
        const size_t count = std::min(most, sum->points.rows - first);
        const double more = kFramingBytes + count * each + sizeof(double) * sum->fixed.size() +
                            (sum->made ? sum->kernel->kernel->SizeInBytes() : 0);
        if (bytes + more > kMostBytes) {
          GW_RETURN_IF_ERROR(AddAtOnce(std::exchange(pieces, {})));
          bytes = 0;
        }
        pieces.push_back({sum, &shard, first, count});
        bytes += more;
      }
    }
  }
  return AddAtOnce(pieces);
}

absl::Status RelayedSums::AddAtOnce(std::span<const Piece> pieces) {
  if (pieces.empty()) return absl::OkStatus();
  Terms terms;
  for (const Piece& piece : pieces) Write(piece, *terms.Add());
  GW_ASSIGN_OR_RETURN(const v1::RelayedSums answer, Ask(terms));
  if (answer.failure_code() == 0) {
    auto result = answer.results().begin();
    for (const Piece& piece : pieces) GW_RETURN_IF_ERROR(Add(*result++, piece));
  } else if (pieces.front().sum == pieces.back().sum) {
    pieces.front().sum->totals.refusal = RefusalOf(answer);
  } else {
    // One sum at a time, to find which were refused.
    while (!pieces.empty()) {
      const size_t count = std::ranges::count(pieces, pieces.front().sum, &Piece::sum);
      GW_RETURN_IF_ERROR(AddAtOnce(pieces.first(count)));
      pieces = pieces.subspan(count);
    }
  }
  return absl::OkStatus();
}

}  // namespace gradwire::service
