#include "server/fit/likelihood_sums.h"

#include <algorithm>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/fit/differences.h"

namespace gradwire::fit {
namespace {

using backends::Reduction;
using runtime::Weighting;

// The sums of one level of integrals.
class Round {
 public:
  explicit Round(Sums& sums) : sums_(sums) {}

  bool empty() const { return wanted_.empty(); }

  void Add(LikelihoodSums& owner, uint32_t depth) {
    const Likelihood& likelihood = owner.likelihood;
    for (size_t k = 0; k < likelihood.integrals.size(); ++k) {
      const Integral& integral = likelihood.integrals[k];
      if (integral.binding.depth != depth) continue;
      owner.integrals[k] =
          owner.Bind(integral.binding, integral.dataset, OrderFor(owner, integral.binding));
      Add(owner, owner.integrals[k]);
    }
    for (size_t k = 0; k < likelihood.parts.size(); ++k) {
      const Part& part = likelihood.parts[k];
      if (part.binding.depth == depth) AddPart(owner, part, owner.parts[k]);
    }
  }

  absl::Status Take() {
    GW_RETURN_IF_ERROR(sums_.Take(wanted_));
    for (size_t k = 0; k < wanted_.size(); ++k) {
      Sum& sum = *wanted_[k];
      auto [owner, by_differences] = owners_[k];
      if (!owner->query.refusal.ok()) continue;
      // The code for a Hessian is several times as long as that for a gradient.
      if (sum.order == 2 && MayDifference(*owner) &&
          absl::IsResourceExhausted(sum.totals.refusal)) {
        sums_.NoteRefusedHessian(sum);
        sum.order = 1;
        by_differences = true;
        GW_RETURN_IF_ERROR(sums_.Take({&wanted_[k], 1}));
      }
      if (by_differences && sum.totals.refusal.ok()) {
        owner->exact = false;
        GW_RETURN_IF_ERROR(AddHessiansFromDifferences(sums_, sum));
      }
      owner->query.refusal.Update(sum.totals.refusal);
    }
    return absl::OkStatus();
  }

 private:
  // The noise needs second derivatives only where they tell how an integral moves the gradient.
  static int OrderFor(const LikelihoodSums& owner, const Binding& binding) {
    const bool audits = owner.query.want == Want::kAudit || owner.query.want == Want::kNoise;
    return audits && binding.depth > 0 && owner.likelihood.has_noise() ? 2
                                                                       : OrderOf(owner.query.want);
  }

  static bool MayDifference(const LikelihoodSums& owner) {
    return owner.query.want != Want::kExactHessian;
  }

  void AddPart(LikelihoodSums& owner, const Part& part, PartSums& sums) {
    const Want want = owner.query.want;
    if (want == Want::kConstraints && (part.data || part.yield_of)) return;
    // With no noise, an audit looks only at the ranges of such a part.
    if (want == Want::kAudit && !part.observables.empty() && !owner.likelihood.has_noise()) return;
    const int order = OrderFor(owner, part.binding);
    const bool judges = want == Want::kVerdict || want == Want::kSurvey;
    sums.main = owner.Bind(part.binding, part.data, order);
    sums.main.reduction =
        part.is_least_squares() ? Reduction::kSumOfHalfSquares : Reduction::kSumOfLogs;
    if (part.gives_logarithm) sums.main.reduction = Reduction::kSum;
    const bool weighted = owner.likelihood.HasEventWeights(part);
    sums.main.moments = judges && (weighted || owner.likelihood.TakesSandwich(part));
    if (judges && weighted && !part.is_least_squares()) {
      sums.negative = sums.main;
      sums.negative.weighting = Weighting::kNegative;
    }
    if (want == Want::kGaussNewton && part.is_least_squares()) {
      sums.main.order = 1;
      sums.residual = owner.Bind(part.binding, part.data, 1);
      sums.residual.moments = true;
      sums.residual.weighting = Weighting::kRoot;
    }
    if (part.simulation)
      sums.simulation = owner.Bind(part.simulation_binding(), part.simulation, order);
    for (Sum* sum : {&sums.main, &sums.simulation, &sums.negative, &sums.residual}) {
      if (sum->kernel != nullptr) Add(owner, *sum);
    }
  }

  void Add(LikelihoodSums& owner, Sum& sum) {
    const bool by_differences =
        sum.order == 2 && MayDifference(owner) && !sums_.HasExactHessian(sum);
    if (by_differences) sum.order = 1;
    wanted_.push_back(&sum);
    owners_.emplace_back(&owner, by_differences);
  }

  Sums& sums_;
  std::vector<Sum*> wanted_;
  // For each, whose it is, and whether its Hessian is to come from differences.
  std::vector<std::pair<LikelihoodSums*, bool>> owners_;
};

}  // namespace

Sum LikelihoodSums::Bind(const Binding& binding, std::optional<uint32_t> dataset, int order) const {
  const Objective& objective = *query.objective;
  Sum sum{.kernel = &binding.kernel,
          .made = binding.made,
          .order = order,
          .find_invalid = query.wants_faults(),
          .points = Matrix(query.points.size(), binding.free.size())};
  if (dataset) {
    const Dataset& events = *(sum.dataset = &likelihood.datasets[*dataset]);
    if (const auto& varied = objective.resampling;
        varied &&
        ((varied->data && events.is_data) || (varied->simulation && events.is_random()))) {
      const bool taken_for_counts = events.is_data && likelihood.errors == v1::ERROR_METHOD_HESSIAN;
      sum.bootstrap = {varied->key ^ events.origin, events.counts || taken_for_counts};
    }
  }
  sum.fixed.reserve(binding.fixed.size());
  for (const uint32_t position : binding.fixed) sum.fixed.push_back(objective.fixed[position]);

  const size_t parameters = likelihood.free_count(), varying = likelihood.varying_count();
  const auto value_of = [&](uint32_t variable, size_t k) {
    if (variable < parameters) return query.points[k]->point[variable];
    if (variable >= varying) return objective.fixed[variable - varying];
    return integrals[variable - parameters].totals.values[k];
  };
  for (size_t k = 0; k < sum.points.rows; ++k) {
    for (size_t a = 0; a < sum.side(); ++a) sum.points[k][a] = value_of(binding.free[a], k);
  }
  return sum;
}

// Every depth up to a likelihood's greatest has a sum, so an empty round is the end.
absl::Status TakeSums(Sums& sums, std::span<LikelihoodSums> all) {
  for (uint32_t depth = 0;; ++depth) {
    Round round(sums);
    for (LikelihoodSums& owner : all) {
      if (owner.query.refusal.ok()) round.Add(owner, depth);
    }
    if (round.empty()) return absl::OkStatus();
    GW_RETURN_IF_ERROR(round.Take());
  }
}

}  // namespace gradwire::fit
