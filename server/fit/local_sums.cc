#include "server/fit/local_sums.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"
#include "server/fit/survey.h"

namespace gradwire::fit {
namespace {

void Add(const Shard& shard, std::span<const runtime::PointSum> points, Totals& totals) {
  totals.rows += shard.events->row_count;
  for (size_t k = 0; k < points.size(); ++k) {
    const runtime::PointSum& point = points[k];
    totals.values[k] += point.parts[0];
    AddScaled(totals.gradients[k], 1, std::span(point.parts).subspan(1));
    AddScaled(totals.hessians[k], 1, point.hessian);
    AddScaled(totals.moments[k], 1, point.moments);
    if (point.invalid.count > 0) {
      const uint64_t row = shard.events->RowOf(point.invalid.first_row, shard.sent.first_row());
      totals.invalid[k].Add({point.invalid.count, row, &shard});
    }
  }
}

}  // namespace

absl::Status LocalSums::Survey(std::span<WantedSurvey* const> surveys) {
  for (WantedSurvey* wanted : surveys) {
    for (const Shard& shard : wanted->dataset->shards) {
      GW_ASSIGN_OR_RETURN(
          const v1::Survey survey,
          SurveyOf(runtime_, caller_, *shard.events, shard.sent.first_row(), wanted->request));
      wanted->Add(survey, shard.events->row_count);
    }
  }
  return absl::OkStatus();
}

absl::Status LocalSums::AddShards(std::span<Sum* const> sums) {
  std::vector<runtime::SumTask> terms;
  std::vector<std::pair<Sum*, const Shard*>> owners;
  terms.reserve(sums.size());
  owners.reserve(sums.size());
  // Moments share no pass, and so would part the sums before them from those after.
  std::vector<Sum*> ordered;
  ordered.reserve(sums.size());
  std::ranges::remove_copy_if(sums, std::back_inserter(ordered), &Sum::moments);
  std::ranges::copy_if(sums, std::back_inserter(ordered), &Sum::moments);
  for (Sum* sum : ordered) {
    for (const Shard& shard : sum->dataset->shards) {
      terms.push_back({.kernel = *sum->kernel,
                       .dataset = shard.events,
                       .points = {sum->points.rows, sum->points.entries, sum->fixed},
                       .use = sum->use(),
                       .first_row = shard.sent.first_row(),
                       .moments = sum->moments,
                       .bootstrap = sum->bootstrap,
                       .skip_invalid_search = !sum->find_invalid,
                       .weighting = sum->weighting,
                       .once = sum->once,
                       .only_moments = sum->only_moments});
      owners.emplace_back(sum, &shard);
    }
  }

  size_t next = 0;
  const auto take = [&](const runtime::SumTask& term,
                        std::span<const runtime::PointSum> points) -> absl::Status {
    GW_ASSIGN_OR_RETURN(const double weights, runtime::WeightSum(runtime_, caller_, term));
    const auto [sum, shard] = owners[next++];
    sum->totals.weight_sum += weights;
    Add(*shard, points, sum->totals);
    return absl::OkStatus();
  };
  while (next < terms.size()) {
    absl::Status status = runtime::SumEach(runtime_, caller_, std::span(terms).subspan(next), take);
    if (!IsRefusal(status)) return status;
    Sum* refused = owners[next].first;
    refused->totals.refusal = status;
    while (next < terms.size() && owners[next].first == refused) ++next;
  }
  return absl::OkStatus();
}

}  // namespace gradwire::fit
