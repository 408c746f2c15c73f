#include "server/fit/simulation_size.h"

#include <map>
#include <set>
#include <vector>

#include "gradwire/status_macros.h"

namespace gradwire::fit {
namespace {

// The sums over a part's simulation and over the integrals that it reads, however deeply.
std::vector<const Sum*> NormalisationsOf(const LikelihoodSums& taken, size_t part) {
  const Likelihood& likelihood = taken.likelihood;
  std::vector<const Sum*> found;
  if (likelihood.parts[part].simulation) found.push_back(&taken.parts[part].simulation);
  std::set<size_t> seen;
  std::vector<const Binding*> waiting = {&likelihood.parts[part].binding};
  while (!waiting.empty()) {
    const Binding& binding = *waiting.back();
    waiting.pop_back();
    for (const uint32_t variable : binding.free) {
      if (variable < likelihood.free_count() || variable >= likelihood.varying_count()) continue;
      const size_t k = variable - likelihood.free_count();
      if (!seen.insert(k).second) continue;
      found.push_back(&taken.integrals[k]);
      waiting.push_back(&likelihood.integrals[k].binding);
    }
  }
  return found;
}

}  // namespace

absl::Status FindEffectiveSizes(Sums& sums, const LikelihoodSums& taken) {
  // For a normalisation, the sum of (w I)^2 / 2. For weighted data, one whose weights add to w^2.
  std::map<const Sum*, Sum> squares;
  std::vector<Sum*> wanted;
  const auto add_squares = [&](const Sum& plain, bool is_data) {
    const auto [entry, is_new] = squares.emplace(&plain, plain);
    if (!is_new) return;
    Sum& sum = *wanted.emplace_back(&entry->second);
    sum.weighting = runtime::Weighting::kSquare;
    if (is_data) return;
    sum.reduction = backends::Reduction::kSumOfHalfSquares;
    sum.order = 0;
    sum.once = true;
  };
  std::vector<std::pair<const Sum*, const Sum*>> pairs;  // Of a normalisation and its data.
  for (size_t p = 0; p < taken.parts.size(); ++p) {
    GW_RETURN_IF_ERROR(sums.CheckCancelled());
    const Sum& data = taken.parts[p].main;
    if (data.dataset == nullptr) continue;
    for (const Sum* normalisation : NormalisationsOf(taken, p)) {
      add_squares(*normalisation, /*is_data=*/false);
      if (data.dataset->weighted) add_squares(data, /*is_data=*/true);
      pairs.emplace_back(normalisation, &data);
    }
  }
  GW_RETURN_IF_ERROR(sums.Take(wanted));
  for (const Sum* sum : wanted) GW_RETURN_IF_ERROR(sum->totals.refusal);

  for (const auto& [normalisation, data] : pairs) {
    double events = data->totals.weight_sum;
    if (data->dataset->weighted) events *= events / squares.at(data).totals.weight_sum;
    for (size_t k = 0; k < taken.query.points.size(); ++k) {
      const double total = normalisation->totals.values[k];
      const double size = total / (2 * squares.at(normalisation).totals.values[k]) * total;
      if (size > 0 && size < kInfinity) taken.query.points[k]->sizes.push_back({size, events});
    }
  }
  return absl::OkStatus();
}

}  // namespace gradwire::fit
