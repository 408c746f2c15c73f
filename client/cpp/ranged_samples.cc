#include "client/cpp/ranged_samples.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cpp/node.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

// The aim: a change in the objective, in the unit of an unweighted one, and a shift in errors.
constexpr double kSameValue = 0.003, kSameMinimum = 0.01;
// What will do if the rule can be no finer: a change for each event, and a shift in errors.
constexpr double kTolerableChange = 1e-4, kTolerableShift = 0.1;
constexpr double kRounding = 1e-12;  // Of the objective.

absl::Status CheckWithin(const Client& client, const Observable& x, const Dataset& dataset) {
  Expr inside = Bool(false);
  std::string ranges;
  for (size_t k = 0; k < x.ends.size(); k += 2) {
    inside = inside || (Column(x.name) >= x.ends[k] && Column(x.name) <= x.ends[k + 1]);
    absl::StrAppendFormat(&ranges, "%s%.12g to %.12g", k > 0 ? " or " : "", x.ends[k],
                          x.ends[k + 1]);
  }
  GW_ASSIGN_OR_RETURN(const Model guard, ScalarModel(Where(inside, 0.0, std::nan(""))));
  GW_ASSIGN_OR_RETURN(const Kernel kernel, SendKernel(Access::Of(client), guard, {}));
  GW_ASSIGN_OR_RETURN(const PointSum sum, kernel.Sum(dataset, {}));
  if (sum.invalid.count == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      ir::Quoted(x.name), " is outside its range, ", ranges, ", for ", sum.invalid.count,
      " events, first at row ", sum.invalid.first_row, " of ", Access::Of(dataset).label));
}

// The sample with its kernels made anew, under these rules and settings.
absl::StatusOr<Sample> Rebuilt(const Client& client, Sample sample, const ParameterList& settings,
                               Refinement refinement) {
  const auto integrate = [&](const Expr& integrand, Rule rule) -> absl::StatusOr<Expr> {
    Columns columns;
    for (auto& [name, values] : rule.pieces) columns.emplace(name, std::move(values));
    for (auto& [name, values] : rule.offsets) columns.emplace(name, std::move(values));
    GW_ASSIGN_OR_RETURN(
        const Dataset nodes,
        client.Upload(columns, {.weights = std::move(rule.weights), .exact = true}));
    return Integral(integrand, nodes);
  };
  const auto send = [&](const Expr& root, std::vector<Use> uses) -> absl::StatusOr<Kernel> {
    GW_ASSIGN_OR_RETURN(const Expr summed, WithRules(root, refinement, integrate));
    GW_ASSIGN_OR_RETURN(const Model model, WithSettings(summed, settings));
    return SendKernel(Access::Of(client), model, std::move(uses));
  };
  const Ranged& ranged = *sample.ranged;
  Expr intensity = ranged.root;
  if (!sample.mc && sample.is_extended) {
    GW_ASSIGN_OR_RETURN(sample.expected, send(ranged.total.value(), {}));
    if (!sample.expected->model().kernel().inputs().empty()) {
      return absl::InvalidArgumentError(
          "the model's yield depends on a column, so it cannot be extended");
    }
  } else if (!sample.mc) {
    intensity /= ranged.total.value();
  }
  GW_ASSIGN_OR_RETURN(sample.kernel, send(intensity, {{Summand::kLog, Derivatives::kGradient}}));
  sample.refinement = std::move(refinement);
  return sample;
}

// Checks one sample at one point.
class Check {
 public:
  // With no result, the point is the start values.
  Check(const Client& client, const ParameterList& settings, const FitResult* result)
      : client_(client), settings_(settings), result_(result) {}

  // Returns the first observable whose rule is too coarse and can be no finer, or nothing.
  // The axes are refined in turn, since one may look right only because another misses a peak.
  absl::StatusOr<std::string> Refine(Sample& sample) const {
    const Ranged& ranged = *sample.ranged;
    const std::vector<std::string> names =
        RuledObservables(sample.mc ? ranged.root : ranged.root + *ranged.total);
    std::map<std::string, bool> tolerable;  // By the last check of each axis.
    for (size_t turn = 0, settled = 0; settled < names.size(); ++turn) {
      const std::string& name = names[turn % names.size()];
      const absl::StatusOr<bool> finer = RefineAxis(name, sample, tolerable[name]);
      if (!absl::IsResourceExhausted(finer.status())) GW_RETURN_IF_ERROR(finer.status());
      settled = finer.value_or(false) ? 0 : settled + 1;
    }
    for (const std::string& name : names) {
      if (!tolerable[name]) return name;
    }
    return "";
  }

 private:
  size_t PlaceOf(const std::string& name) const {
    return std::ranges::find(settings_.names(), name) - settings_.names().begin();
  }

  std::pair<Point, NamedValues> PointOf(const ParameterList& own) const {
    Point point = own.start_values();
    NamedValues fixed;
    if (result_ == nullptr) return {point, fixed};
    for (size_t k = 0; k < point.size(); ++k) point[k] = result_->values[PlaceOf(own.names()[k])];
    for (const std::string& name : own.fixed_names()) fixed[name] = result_->fixed.at(name);
    return {point, fixed};
  }

  absl::StatusOr<LikelihoodValue> Measure(const Sample& sample) const {
    const ParameterList& own = sample.kernel.model().parameters();
    const Likelihood alone = Access::LikelihoodOf(std::make_shared<LikelihoodParts>(
        Addends{Access::Of(client_), sample.kernel, own, {sample}}));
    const auto [point, fixed] = PointOf(own);
    return alone.Evaluate(point, {Derivatives::kGradient, fixed});
  }

  // How many errors the minimum would move by.
  double Shift(const Sample& sample, const LikelihoodValue& a, const LikelihoodValue& b) const {
    if (result_ == nullptr || result_->spread.covariance.empty()) return 0;
    std::vector<double> change(settings_.names().size());
    const std::vector<std::string>& names = sample.kernel.model().parameter_names();
    for (size_t k = 0; k < names.size(); ++k)
      change[PlaceOf(names[k])] = a.gradient[k] - b.gradient[k];
    double squared = 0;
    for (size_t k = 0; k < result_->spread.covariance.size(); ++k) {
      squared +=
          change[k / change.size()] * result_->spread.covariance[k] * change[k % change.size()];
    }
    return std::sqrt(std::abs(squared)) / result_->spread.unit;
  }

  // Doubles the nodes of one axis if a finer rule disagrees, and says whether it did.
  absl::StatusOr<bool> RefineAxis(const std::string& name, Sample& sample, bool& tolerable) const {
    const double events = sample.scale * std::abs(sample.data.weight_sum());
    const double unit = result_ != nullptr ? result_->spread.unit
                        : events > 0       ? events / sample.data.row_count()
                                           : 1;
    GW_ASSIGN_OR_RETURN(const Sample probe,
                        Rebuilt(client_, sample, settings_, sample.refinement.Finer(name, true)));
    GW_ASSIGN_OR_RETURN(const LikelihoodValue own, Measure(sample));
    GW_ASSIGN_OR_RETURN(const LikelihoodValue right, Measure(probe));
    const double change = own.value == right.value ? 0 : std::abs(right.value - own.value);
    const double size = events + (std::isfinite(own.value) ? std::abs(own.value) : 0);
    const double shift = Shift(sample, own, right);
    const bool same = change <= kSameValue * unit + kRounding * size && shift <= kSameMinimum;
    tolerable = same || (change <= kTolerableChange * size && shift <= kTolerableShift);
    if (same) return false;
    GW_ASSIGN_OR_RETURN(sample, Rebuilt(client_, sample, settings_, sample.refinement.Finer(name)));
    return true;
  }

  const Client client_;
  const ParameterList& settings_;
  const FitResult* const result_;
};

}  // namespace

absl::StatusOr<Sample> RangedSample(const Client& client, const Model& model, const Dataset& data,
                                    const LikelihoodOptions& options) {
  const std::shared_ptr<const Ranged>& ranged = Ranges::Of(model).ranged;
  if (!options.mc && !ranged->total) {
    return absl::InvalidArgumentError(
        "the model has no integral over its ranges, so it needs `mc`");
  }
  for (const Observable& x : ranged->observables) {
    GW_RETURN_IF_ERROR(CheckWithin(client, x, data));
    if (options.mc) GW_RETURN_IF_ERROR(CheckWithin(client, x, *options.mc));
  }
  const v1::PartForm with_mc = options.extended ? v1::PART_FORM_EXTENDED : v1::PART_FORM_NORMALISED;
  GW_ASSIGN_OR_RETURN(const Kernel plain, SendKernel(Access::Of(client), model, {}));
  Sample sample{options.mc ? with_mc : v1::PART_FORM_DENSITY, plain, data, options.mc,
                options.skip_invalid_search};
  sample.ranged = ranged;
  sample.is_extended = options.extended;
  GW_ASSIGN_OR_RETURN(sample, Rebuilt(client, sample, model.parameters(), {}));
  GW_ASSIGN_OR_RETURN(const std::string coarse,
                      Check(client, model.parameters(), nullptr).Refine(sample));
  if (coarse.empty()) return sample;
  return absl::InvalidArgumentError(
      absl::StrCat("the quadrature over ", ir::Quoted(coarse),
                   " does not converge at the start values; normalise with `mc`"));
}

absl::StatusOr<std::optional<Likelihood>> Review(const Likelihood& likelihood, FitResult& result) {
  const auto has_ranges = [](const Sample& sample) { return sample.ranged != nullptr; };
  if (!std::isfinite(result.objective) ||
      std::ranges::none_of(Access::Of(likelihood).samples, has_ranges)) {
    return std::nullopt;
  }
  Addends addends = Access::Of(likelihood);
  const Check check(Access::ClientOf(addends.cluster), addends.parameters, &result);
  bool changed = false;
  std::string inaccurate;
  for (Sample& sample : addends.samples) {
    if (!has_ranges(sample)) continue;
    const Refinement before = sample.refinement;
    GW_ASSIGN_OR_RETURN(const std::string coarse, check.Refine(sample));
    changed |= sample.refinement.steps != before.steps;
    if (inaccurate.empty()) inaccurate = coarse;
  }
  if (changed) return Access::LikelihoodOf(std::make_shared<LikelihoodParts>(std::move(addends)));
  if (!result.converged() || inaccurate.empty()) return std::nullopt;
  result.status = FitStatus::kUnconverged;
  result.notes.insert(result.notes.begin(),
                      "the quadrature over " + ir::Quoted(inaccurate) +
                          " is not accurate enough for these errors, and can be no finer; "
                          "normalise with `mc`");
  return std::nullopt;
}

}  // namespace gradwire::internal
