#include "server/fit/errors.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gradwire::fit {
namespace {

constexpr size_t kMostNamed = 12;
// With fewer events for each parameter, the sandwich's own scatter is large, and it runs small.
constexpr double kEventsAParameter = 10;
// Simulated events for each real one, past which their share of an error is about 5%.
constexpr double kAmple = 10;

void Assign(const Matrix& matrix, google::protobuf::RepeatedField<double>& field) {
  field.Add(matrix.entries.begin(), matrix.entries.end());
}

// Such as 12,345.
std::string WithCommas(double count) {
  std::string text = absl::StrFormat("%.0f", count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

void AddDoubts(const Likelihood& likelihood, const Verdict& verdict, const Vector& errors,
               v1::FitOutcome& outcome) {
  const size_t size = errors.size();
  if (const auto& undetermined = outcome.undetermined(); !undetermined.empty()) {
    const std::vector<uint32_t> positions(undetermined.begin(), undetermined.end());
    outcome.add_notes(absl::StrCat("the Hessian is singular: the data do not determine ",
                                   ListNames(likelihood, positions), "; fix ",
                                   outcome.errors().flat_directions_size() / size,
                                   " of them, such as an overall scale or phase"));
  }
  if (!verdict.on_bound().empty()) {
    outcome.add_notes("at a bound, with no error, and held there for the others' errors: " +
                      ListNames(likelihood, verdict.on_bound()));
  }
  std::vector<uint32_t> near;
  for (uint32_t k = 0; k < size; ++k) {
    const Range limits = likelihood.Free(k).limits();
    const double value = verdict.local().point[k];
    if (std::min(value - limits.low, limits.high - value) < errors[k]) near.push_back(k);
  }
  if (!near.empty()) {
    outcome.add_notes("within one error of a bound, so a profile says more than the error: " +
                      ListNames(likelihood, near));
  }
  if (!verdict.local().exact) {
    outcome.add_notes(
        "the Hessian is from differences of the gradient, since no exact one is to be had");
  }
  if (!likelihood.weighted) return;
  const auto is_unknown = [](const Part& part) { return part.form == v1::PART_FORM_EXPRESSION; };
  if (std::ranges::any_of(likelihood.parts, is_unknown)) {
    outcome.add_notes(
        "the errors take each added expression for -ln L of a separate measurement; for an "
        "expected yield, use extended=True");
  }
  if (const double events = verdict.evidence().events; events < kEventsAParameter * size) {
    outcome.add_notes(absl::StrFormat(
        "the weighted data are worth only %.3g events, too few for the sandwich or a bootstrap, "
        "whose errors may be much too small",
        events));
  }
}

}  // namespace

std::string ListNames(const Likelihood& likelihood, std::span<const uint32_t> positions) {
  std::string text;
  for (const uint32_t k : positions.first(std::min(positions.size(), kMostNamed))) {
    absl::StrAppend(&text, text.empty() ? "" : ", ", likelihood.Free(k).Quoted());
  }
  if (positions.size() > kMostNamed) {
    absl::StrAppend(&text, " and ", positions.size() - kMostNamed, " more");
  }
  return text;
}

void AddErrors(const Likelihood& likelihood, const Verdict& verdict, v1::FitOutcome& outcome) {
  v1::FitErrors& out = *outcome.mutable_errors();
  Matrix covariance = verdict.InverseHessian();
  for (size_t k = 0; k < covariance.rows; ++k) out.add_hessian_variances(covariance[k][k]);
  if (likelihood.weighted) {
    out.set_sandwich(true);
    covariance = Product(Product(covariance, verdict.evidence().variance), covariance);
    Symmetrise(covariance);
  }
  Assign(covariance, *out.mutable_covariance());
  Assign(verdict.FlatDirections(), *out.mutable_flat_directions());
  Assign(verdict.StepsOffBounds(), *out.mutable_steps_off_bounds());

  // A parameter at a bound has a variance of 0.
  Vector errors(covariance.rows, kNaN);
  for (uint32_t k = 0; k < covariance.rows; ++k) {
    const double variance = covariance[k][k];
    if (variance > 0 && !std::ranges::binary_search(outcome.undetermined(), k)) {
      errors[k] = std::sqrt(variance);
    } else {
      out.add_without_error(k);
    }
  }
  AddDoubts(likelihood, verdict, errors, outcome);
}

void AddSimulationSize(std::span<const EffectiveSizes> sizes, v1::FitOutcome& outcome) {
  if (sizes.empty()) return;
  outcome.set_effective_mc_size(
      std::ranges::min(sizes, {}, &EffectiveSizes::simulation).simulation);
  const auto [simulation, data] = std::ranges::max(
      sizes, {}, [](const EffectiveSizes& each) { return each.data / each.simulation; });
  if (!(simulation < kAmple * data)) return;
  outcome.add_notes(absl::StrCat(
      "the simulation is worth only ", WithCommas(simulation), " events against ", WithCommas(data),
      " of data, and the errors leave its fluctuations out; a bootstrap of both includes them"));
}

}  // namespace gradwire::fit
