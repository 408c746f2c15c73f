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

void Assign(const Matrix& matrix, google::protobuf::RepeatedField<double>& field) {
  field.Add(matrix.entries.begin(), matrix.entries.end());
}

Matrix Sandwich(const Matrix& inverse_hessian, const Matrix& variance) {
  Matrix covariance = Product(Product(inverse_hessian, variance), inverse_hessian);
  Symmetrise(covariance);
  return covariance;
}

// A parameter at a bound has no variance, so the noise is compared with the curvature along the way
// in which its profile leaves the bound.
double ProfileScaleAtBound(const Verdict& verdict, const Matrix& inverse_hessian,
                           const Matrix& noise, uint32_t k) {
  const Local& local = verdict.local();
  Vector way(noise.rows);
  for (size_t i = 0; i < way.size(); ++i) way[i] = -Dot(inverse_hessian[i], local.hessian[k]);
  way[k] = 1;
  double curvature = 0, added = 0;
  for (size_t i = 0; i < way.size(); ++i) {
    curvature += way[i] * Dot(local.hessian[i], way);
    added += way[i] * Dot(noise[i], way);
  }
  // A parameter that is pressed hard may have no curvature, and then rises by its gradient.
  if (!(curvature > 0)) curvature = local.gradient[k] * local.gradient[k];
  return curvature / (curvature + added);
}

void AddDoubts(const Likelihood& likelihood, const Ending& ending, const Verdict& verdict,
               const Vector& errors, v1::FitOutcome& outcome) {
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
  if (ending.from_values) {
    outcome.add_notes(
        "the errors are from the likelihood's values, since its Hessian disagrees with them, as it "
        "does at a kink");
  } else if (!verdict.local().exact) {
    outcome.add_notes(
        "the Hessian is from differences of the gradient, since no exact one is to be had");
  }
  if (!likelihood.sandwich) return;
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

void AddErrors(const Likelihood& likelihood, const Ending& ending, const Matrix& noise,
               v1::FitOutcome& outcome) {
  const Verdict& verdict = *ending.verdict;
  v1::FitErrors& out = *outcome.mutable_errors();
  out.set_unit(verdict.evidence().unit);
  const Matrix inverse = verdict.InverseHessian();
  for (size_t k = 0; k < inverse.rows; ++k) out.add_hessian_variances(inverse[k][k]);
  Matrix covariance = inverse;
  if (likelihood.sandwich) {
    out.set_sandwich(true);
    Matrix variance = verdict.evidence().scatter;
    AddScaled(variance.entries, 1, verdict.evidence().plain_hessian.entries);
    covariance = Sandwich(inverse, variance);
  }
  if (noise.rows > 0) {
    for (size_t k = 0; k < inverse.rows; ++k) out.add_data_variances(covariance[k][k]);
    Assign(inverse, *out.mutable_inverse_hessian());
    AddScaled(covariance.entries, 1, Sandwich(inverse, noise).entries);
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
  for (uint32_t k = 0; k < covariance.rows && (likelihood.sandwich || noise.rows > 0); ++k) {
    double scale = errors[k] > 0 ? inverse[k][k] / covariance[k][k] : 1;
    if (!likelihood.sandwich && std::ranges::binary_search(verdict.on_bound(), k)) {
      scale = ProfileScaleAtBound(verdict, inverse, noise, k);
    }
    out.add_profile_scales(scale);
  }
  AddDoubts(likelihood, ending, verdict, errors, outcome);
}

}  // namespace gradwire::fit
