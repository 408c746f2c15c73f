#include "client/cpp/outcomes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace internal {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

std::vector<double> Copy(const google::protobuf::RepeatedField<double>& numbers) {
  return {numbers.begin(), numbers.end()};
}

bool AllBelow(const google::protobuf::RepeatedField<uint32_t>& positions, size_t side) {
  return std::ranges::all_of(positions, [&](uint32_t position) { return position < side; });
}

absl::Status ReadErrors(const v1::FitErrors& sent, FitResult& result) {
  const size_t side = result.values.size();
  const Spread& spread = result.spread = {Copy(sent.covariance()),
                                          Copy(sent.flat_directions()),
                                          Copy(sent.hessian_variances()),
                                          Copy(sent.steps_off_bounds()),
                                          sent.unit(),
                                          Copy(sent.profile_scales())};
  if (spread.covariance.size() != side * side || spread.hessian_variances.size() != side ||
      spread.flat_directions.size() % side != 0 || spread.steps_off_bounds.size() % side != 0 ||
      !AllBelow(sent.without_error(), side) ||
      (!sent.data_variances().empty() && std::cmp_not_equal(sent.data_variances_size(), side))) {
    return BadAnswer("a fit's errors do not match its parameters");
  }
  result.error_method = sent.sandwich() ? ErrorMethod::kSandwich : ErrorMethod::kHessian;
  result.covariance = spread.covariance;
  for (const uint32_t unknown : sent.without_error()) {
    for (size_t k = 0; k < side; ++k) {
      result.covariance[unknown * side + k] = result.covariance[k * side + unknown] = kNaN;
    }
  }
  for (size_t k = 0; k < side; ++k) result.errors[k] = std::sqrt(result.covariance[k * side + k]);
  result.data_errors = result.errors;
  for (int k = 0; k < sent.data_variances_size(); ++k) {
    if (!std::isnan(result.errors[k])) result.data_errors[k] = std::sqrt(sent.data_variances(k));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RefusalOf(const Study& study, size_t task) {
  const absl::StatusOr<v1::FitOutcome>& outcome = *study.outcomes[task];
  absl::Status refusal = outcome.status();
  if (outcome.ok() && outcome->status() == v1::FIT_STATUS_FAILED) {
    const auto code = static_cast<absl::StatusCode>(outcome->failure_code());
    refusal = {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
               absl::StrJoin(outcome->notes(), "; ")};
  }
  return study.description == nullptr ? refusal : study.description->WithWholesNamed(refusal);
}

absl::StatusOr<FitResult> ResultOf(const Study& study, size_t task) {
  const ParameterList& parameters = study.likelihood.parameters();
  const size_t side = parameters.names().size();
  FitResult result{.likelihood = study.loose,
                   .objective = kNaN,
                   .fixed = study.fixed,
                   .errors = std::vector(side, kNaN),
                   .data_errors = std::vector(side, kNaN),
                   .failure = RefusalOf(study, task),
                   .errors_asked = study.errors};
  if (!result.failure.ok()) {
    const auto& start = study.tasks[task].start();
    result.values = start.empty() ? parameters.start_values() : Copy(start);
    result.notes.emplace_back(result.failure.message());
    return result;
  }
  const v1::FitOutcome& outcome = **study.outcomes[task];
  if (outcome.status() < v1::FIT_STATUS_MINIMUM || outcome.status() > v1::FIT_STATUS_IMPOSSIBLE) {
    return BadAnswer(absl::StrCat("it ends a fit with the unknown status ", outcome.status()));
  }
  if (std::cmp_not_equal(outcome.values_size(), side) || !AllBelow(outcome.undetermined(), side)) {
    return BadAnswer("a fit's values do not match its parameters");
  }
  result.status = static_cast<FitStatus>(outcome.status());
  result.objective = outcome.objective();
  result.values = Copy(outcome.values());
  if (outcome.has_errors()) GW_RETURN_IF_ERROR(ReadErrors(outcome.errors(), result));
  for (const uint32_t k : outcome.undetermined()) {
    result.undetermined.push_back(parameters.names()[k]);
  }
  if (outcome.has_effective_mc_size()) result.effective_mc_size = outcome.effective_mc_size();
  for (const std::string& note : outcome.notes()) {
    result.notes.push_back(study.description->WithWholesNamed(note));
  }
  result.simulation = static_cast<Simulation>(outcome.simulation());
  result.steps = outcome.steps();
  return result;
}

void FollowPhases(const FitResult& best, Point& point) {
  size_t k = 0;
  for (const auto& [name, settings] : best.likelihood.parameters().all()) {
    if (settings.options.fixed) continue;
    if (settings.options.periodic) {
      const double period = settings.options.upper - settings.options.lower;
      point[k] -= period * std::nearbyint((point[k] - best.values[k]) / period);
    }
    ++k;
  }
}

}  // namespace internal

const char* ToString(FitStatus status) {
  constexpr const char* kWords[] = {"minimum", "singular", "spike",      "unconverged",
                                    "invalid", "failed",   "impossible", "undercut"};
  return kWords[static_cast<int>(status) - 1];
}

absl::StatusOr<Estimate> FitResult::Find(const std::string& name) const {
  const std::vector<std::string>& names = likelihood.parameters().names();
  const size_t k = std::ranges::find(names, name) - names.begin();
  if (k < names.size()) return Estimate{values[k], errors[k]};
  return absl::InvalidArgumentError("the fit has no free parameter named " + ir::Quoted(name));
}

}  // namespace gradwire
