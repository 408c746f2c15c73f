#include "server/fit/objective.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"
#include "server/fit/addend.h"
#include "server/fit/chain_rule.h"
#include "server/fit/likelihood_sums.h"
#include "server/fit/negative_density.h"
#include "server/fit/noise.h"
#include "server/fit/spikes.h"
#include "server/fit/wide.h"

namespace gradwire::fit {
namespace {

// The sum of w^2 outer(g - c, g - c), where g - c is an event's score.
Vector ScoreVariance(std::span<const double> moments, size_t side, const Vector& centre) {
  Vector variance(moments.begin() + 1 + side, moments.end());
  for (size_t i = 0; i < centre.size(); ++i) {
    const double pull = moments[1 + i] - 0.5 * moments[0] * centre[i];
    for (size_t j = 0; j < side; ++j) {
      variance[i * side + j] -= pull * centre[j];
      variance[j * side + i] -= pull * centre[j];
    }
  }
  return variance;
}

// Puts together the answers to one query.
class Assembly {
 public:
  explicit Assembly(const LikelihoodSums& sums)
      : sums_(sums), likelihood_(sums.likelihood), order_(OrderOf(sums.query.want)) {}

  void Answer(size_t k, Local& local) {
    const Want want = sums_.query.want;
    const ChainRule chain(likelihood_, sums_.integrals, k, order_);
    const auto taken = [&](size_t part) { return sums_.parts[part].main.kernel != nullptr; };
    local.value = AddUp(chain, k, taken, local.gradient, local.hessian);
    local.exact = sums_.exact;
    bool valid = std::isfinite(local.value) && AllFinite(local.gradient) &&
                 AllFinite(local.hessian.entries) && SumsAreUsable(k);
    if (valid && (want == Want::kVerdict || want == Want::kSurvey)) {
      const Evidence& evidence = local.evidence.emplace(Gather(chain, k));
      valid = AllFinite(evidence.scatter.entries) && AllFinite(evidence.plain_hessian.entries);
    }
    if (Matrix none; want == Want::kSplitGradient) AddUpPlain(chain, k, local.plain_gradient, none);
    if (valid) return;
    local.value = kInfinity;
    std::ranges::fill(local.gradient, kNaN);
    std::ranges::fill(local.hessian.entries, kNaN);
    if (sums_.query.wants_faults()) local.faults = Faults(k);
  }

  // Whether a sum or a typical density is so far from 1 that products in its derivatives may have
  // been lost, though all that is left is finite.
  bool IsExtreme(size_t k) const {
    constexpr double kFar = 1e100, kFarLogarithm = 230;
    const auto is_far = [k](const Sum& sum) {
      const double size = sum.kernel == nullptr ? 1 : std::abs(sum.totals.values[k]);
      return size > kFar || (size > 0 && size < 1 / kFar);
    };
    return std::ranges::any_of(sums_.integrals, is_far) ||
           std::ranges::any_of(sums_.parts, [&](const PartSums& part) {
             const Sum& main = part.main;
             return is_far(part.simulation) ||
                    (main.dataset != nullptr && main.reduction == backends::Reduction::kSumOfLogs &&
                     std::abs(main.totals.values[k]) >
                         kFarLogarithm * std::abs(main.totals.weight_sum));
           });
  }

 private:
  // It lasts until the next call.
  const Addend& AddendOf(size_t part, size_t k) {
    addend_.Assign(likelihood_.parts[part], sums_.parts[part], k);
    return addend_;
  }

  // Returns the value of the chosen parts, and gives their derivatives.
  template <typename Chosen>
  double AddUp(const ChainRule& chain, size_t k, Chosen chosen, Vector& gradient, Matrix& hessian) {
    const size_t side = order_ == 2 ? likelihood_.free_count() : 0;
    gradient.assign(order_ > 0 ? likelihood_.varying_count() : 0, 0);
    hessian = Matrix(side, side);
    double value = 0;
    for (size_t p = 0; p < likelihood_.parts.size(); ++p) {
      if (!chosen(p)) continue;
      const Part& part = likelihood_.parts[p];
      const Addend& addend = AddendOf(p, k);
      value += part.scale * addend.value;
      chain.AddGradient(part.binding, part.scale, addend.gradient, gradient);
      if (order_ == 2) chain.AddMatrix(part.binding, part.scale, addend.hessian, hessian);
    }
    if (order_ > 0) chain.Finish(gradient, hessian);
    return value;
  }

  void AddUpPlain(const ChainRule& chain, size_t k, Vector& gradient, Matrix& hessian) {
    // A yield does not scatter. Its curvature counts only beside that of its data.
    const auto plain = [&](size_t p) {
      const Part& part = likelihood_.parts[p];
      return part.yield_of ? !likelihood_.TakesSandwich(*part.yield_of)
                           : !likelihood_.TakesSandwich(part);
    };
    AddUp(chain, k, plain, gradient, hessian);
  }

  // These would not show in the value: dividing by an integral that overflowed gives an innocent 0.
  bool SumsAreUsable(size_t k) const {
    const auto finite = [k](const Sum& sum) { return std::isfinite(sum.totals.values[k]); };
    return std::ranges::all_of(sums_.integrals, finite) &&
           std::ranges::all_of(sums_.parts, [k](const PartSums& part) {
             return part.simulation.kernel == nullptr || part.simulation.totals.values[k] > 0;
           });
  }

  Evidence Gather(const ChainRule& chain, size_t k) {
    Evidence evidence{.unit = kInfinity};
    // With no weights, the variance of a score is its expected curvature.
    if (Vector gradient; likelihood_.sandwich) {
      AddUpPlain(chain, k, gradient, evidence.plain_hessian);
      evidence.scatter = Matrix(gradient.size(), gradient.size());
    }
    for (uint32_t p = 0; p < likelihood_.parts.size(); ++p) {
      const Part& part = likelihood_.parts[p];
      const PartSums& sums = sums_.parts[p];
      if (part.yield_of) continue;
      if (!evidence.spike && sums.negative.kernel != nullptr) {
        if (auto beside = StepOutOfSpike(sums.main, sums.negative, k, AddendOf(p, k).hessian)) {
          const std::span<const double> at = sums.main.points[k];
          evidence.spike = Spike{p, {at.begin(), at.end()}, *std::move(beside)};
        }
      }
      if (!likelihood_.TakesSandwich(part)) {
        evidence.unit = std::min({evidence.unit, part.scale, 1.0});
        evidence.events += sums.main.totals.weight_sum;
        continue;
      }
      const Addend& addend = AddendOf(p, k);
      const std::span<const double> moments = sums.main.totals.moments[k];
      chain.AddMatrix(part.binding, part.scale * part.scale,
                      ScoreVariance(moments, sums.main.side(), addend.centre), evidence.scatter);
      const double weight_sum = std::abs(sums.main.totals.weight_sum);
      if (const double unit = moments[0] / weight_sum; unit > 0) {
        evidence.unit = std::min(evidence.unit, part.scale * unit);
        evidence.events += weight_sum / unit;
      }
    }
    if (!(evidence.unit > 0 && evidence.unit < kInfinity)) evidence.unit = 1;
    Symmetrise(evidence.scatter);
    return evidence;
  }

  std::vector<Fault> Faults(size_t k) const {
    std::vector<Fault> faults;
    const auto add_rows = [&](const Sum& sum, const char* text) {
      if (sum.kernel == nullptr || sum.totals.invalid[k].count == 0) return;
      const InvalidRows& rows = sum.totals.invalid[k];
      const std::string& id = rows.shard->sent.dataset().id();
      faults.push_back({absl::StrCat(rows.count, " ", text, "; the first is ",
                                     runtime::NameRow(rows.first_row, id)),
                        rows, static_cast<uint32_t>(sum.dataset - likelihood_.datasets.data())});
    };
    for (const Sum& sum : sums_.integrals) {
      add_rows(sum, "rows of an integral are not finite with their gradient");
      // What reads it would fail too, through no fault of its own events.
      if (!faults.empty()) return faults;
      if (!std::isfinite(sum.totals.values[k])) return {{"a sum overflows"}};
    }
    for (size_t p = 0; p < sums_.parts.size() && faults.empty(); ++p) {
      const auto& [main, simulation, negative, residual] = sums_.parts[p];
      if (main.dataset == nullptr) {
        if (std::isfinite(main.totals.values[k]) && AllFinite(main.totals.gradients[k]) &&
            AllFinite(main.totals.hessians[k])) {
          continue;
        }
        const bool is_constraint = likelihood_.parts[p].form == v1::PART_FORM_CONSTRAINT;
        return {{absl::StrCat(is_constraint ? "a constraint" : "an expression of parameters",
                              " is not finite with its derivatives")}};
      }
      add_rows(main, likelihood_.parts[p].is_least_squares()
                         ? "data rows have a residual that is not finite with its derivatives"
                         : "data rows have an intensity that is not positive, or not finite with "
                           "its derivatives");
      add_rows(simulation, "mc rows have an intensity that is not finite with its derivatives");
      if (faults.empty() && simulation.kernel != nullptr && !(simulation.totals.values[k] > 0)) {
        faults.push_back({absl::StrCat("the sum over mc must be positive but is ",
                                       ir::ShortestText(simulation.totals.values[k]))});
      }
    }
    if (faults.empty()) faults.push_back({"a sum overflows"});
    return faults;
  }

  const LikelihoodSums& sums_;
  const Likelihood& likelihood_;
  const int order_;
  Addend addend_;
};

// In gradients.
absl::StatusOr<double> HessianCost(Sums& sums, const LikelihoodSums& taken) {
  // The nanoseconds of a step beside its sums: a few microseconds, and Cholesky's factors.
  const double side = taken.likelihood.free_count();
  double costs[] = {0, 1000 + 100 * side, 3000 + 20 * side * side + 0.2 * side * side * side};
  const auto add = [&](const Sum& sum) -> absl::Status {
    for (int order = 1; sum.kernel != nullptr && order <= 2; ++order) {
      GW_ASSIGN_OR_RETURN(const double cost, sums.Cost(sum, order));
      costs[order] += cost;
    }
    return absl::OkStatus();
  };
  for (const Sum& sum : taken.integrals) GW_RETURN_IF_ERROR(add(sum));
  for (const PartSums& part : taken.parts) {
    GW_RETURN_IF_ERROR(add(part.main));
    GW_RETURN_IF_ERROR(add(part.simulation));
  }
  return costs[2] / costs[1];
}

absl::Status AddAudit(Sums& sums, const LikelihoodSums& taken, size_t k, const Cleared& cleared,
                      Local& local) {
  const Want want = taken.query.want;
  if (!local.valid() || (want != Want::kNoise && want != Want::kAudit)) return absl::OkStatus();
  Audit& audit = local.audit.emplace();
  GW_RETURN_IF_ERROR(FindNoise(sums, taken, k, audit));
  if (want == Want::kNoise) return absl::OkStatus();
  GW_ASSIGN_OR_RETURN(audit.negative_density, FindNegativeDensity(sums, taken, k, cleared));
  return absl::OkStatus();
}

absl::Status Answer(Sums& sums, const LikelihoodSums& taken, const Cleared& cleared,
                    bool may_widen);

// Replaces `local` with the wide likelihood's answer, if that is valid or says why it is not.
absl::StatusOr<bool> AnswerWidely(Sums& sums, const Query& query, Local& local) {
  GW_ASSIGN_OR_RETURN(const auto wide, Widen(sums, *query.objective, local.point));
  Local found{.point = local.point};
  // Most invalid points are invalid either way, which the value shows with the least compiling.
  for (const Want want : {Want::kValue, query.want}) {
    Query own{&wide->objective, want, query.find_faults, {&found}};
    LikelihoodSums taken(own);
    GW_RETURN_IF_ERROR(TakeSums(sums, {&taken, 1}));
    GW_RETURN_IF_ERROR(own.refusal);
    GW_RETURN_IF_ERROR(Answer(sums, taken, {}, /*may_widen=*/false));
    if (!found.valid() && !query.wants_faults()) return false;
    if (want == query.want) break;
    found.faults.clear();
  }
  if (found.evidence && found.evidence->spike) {
    Spike& spike = *found.evidence->spike;  // A client knows nothing of the offsets.
    const size_t arguments = query.objective->likelihood->parts[spike.part].binding.free.size();
    spike.at.resize(arguments);
    spike.beside.resize(arguments);
  }
  if (!found.valid() && local.valid()) return false;
  local = std::move(found);
  return true;
}

absl::Status Answer(Sums& sums, const LikelihoodSums& taken, const Cleared& cleared,
                    bool may_widen) {
  const Query& query = taken.query;
  double hessian_cost = 0;
  if (query.want == Want::kSurvey) {
    GW_ASSIGN_OR_RETURN(hessian_cost, HessianCost(sums, taken));
  }
  Assembly assembly(taken);
  for (size_t k = 0; k < query.points.size(); ++k) {
    if (k % 64 == 0 || OrderOf(query.want) == 2) GW_RETURN_IF_ERROR(sums.CheckCancelled());
    Local& local = *query.points[k];
    assembly.Answer(k, local);
    if (local.evidence) local.evidence->hessian_cost = hessian_cost;
    if (may_widen && (!local.valid() || assembly.IsExtreme(k))) {
      may_widen = CanWiden(taken.likelihood);
      const absl::StatusOr<bool> widened = may_widen ? AnswerWidely(sums, query, local) : false;
      if (!widened.ok() && !IsRefusal(widened.status())) return widened.status();
      if (widened.value_or(false)) continue;
    }
    GW_RETURN_IF_ERROR(AddAudit(sums, taken, k, cleared, local));
  }
  return absl::OkStatus();
}

}  // namespace

int OrderOf(Want want) {
  constexpr Want kFirstOrder[] = {Want::kGradient, Want::kFaults, Want::kSplitGradient,
                                  Want::kNoise, Want::kAudit};
  if (want == Want::kValue) return 0;
  return std::ranges::find(kFirstOrder, want) != std::end(kFirstOrder) ? 1 : 2;
}

absl::Status Evaluate(Sums& sums, std::span<Query> queries) {
  std::vector<LikelihoodSums> all(queries.begin(), queries.end());
  GW_RETURN_IF_ERROR(TakeSums(sums, all));
  GW_ASSIGN_OR_RETURN(const Cleared cleared, ClearTogether(sums, all));
  for (const LikelihoodSums& taken : all) {
    if (!taken.query.refusal.ok()) continue;
    absl::Status status = Answer(sums, taken, cleared, /*may_widen=*/true);
    if (!status.ok() && !IsRefusal(status)) return status;
    taken.query.refusal = std::move(status);
  }
  return absl::OkStatus();
}

double BytesToEvaluate(const Likelihood& likelihood, int order, double points) {
  // Each number is held as the runtime makes it, and again among the totals.
  constexpr double kCopies = 2, kWordsForRecords = 64, kBytesATerm = 1024;
  const auto words = [&](double count) {
    return kWordsForRecords + 2 * count + (order == 2 ? count * count : 0);
  };
  // Each integral has its gradient by the parameters.
  const double side = likelihood.free_count();
  double total = words(side) + likelihood.integrals.size() * (order == 2 ? side : 1);
  for (const Integral& integral : likelihood.integrals) {
    total += words(integral.binding.free.size());
  }
  for (const Part& part : likelihood.parts) {
    // Weights bring moments, and both again for the negative events.
    const int sums = (likelihood.HasEventWeights(part) || likelihood.TakesSandwich(part) ? 4 : 1) +
                     (part.simulation ? 1 : 0);
    total += sums * words(part.binding.free.size());
  }
  return points * kCopies * sizeof(double) * total + kBytesATerm * likelihood.TermCount();
}

double BytesToAudit(const Likelihood& likelihood) {
  // The perturbed Jacobian, and the moments with their copies.
  constexpr double kMatrices = 4;
  const double side = likelihood.varying_count();
  return likelihood.has_noise() ? kMatrices * sizeof(double) * side * side : 0;
}

}  // namespace gradwire::fit
