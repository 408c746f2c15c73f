#include "client/cpp/tester.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cpp/outcomes.h"
#include "client/cpp/solutions.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

constexpr uint32_t kToysAtOnce = 20'000;
constexpr double kNegligible =
    1e-3;  // Of an error: a lower bound that near the null stands for it.

absl::StatusOr<FitResult> Accepted(const Study& study, size_t task) {
  GW_RETURN_IF_ERROR(RefusalOf(study, task));
  return ResultOf(study, task);
}

absl::StatusOr<Tester::Numbers> StatisticsOf(const Study& study, size_t task) {
  GW_RETURN_IF_ERROR(RefusalOf(study, task));
  const auto& rises = study.outcomes[task].value()->rises();
  if (rises.size() != study.tasks[task].test().values_size()) {
    return absl::InternalError("the server answered a test with the wrong number of values");
  }
  Tester::Numbers statistics;
  for (const double rise : rises) statistics.push_back(2 * rise);
  return statistics;
}

}  // namespace

v1::FitTask& AddPseudoTask(Study& study, const Point& truth) {
  v1::FitTask& task = study.AddTask(truth);
  auto next = truth.begin();
  for (const auto& [name, settings] : study.likelihood.parameters().all()) {
    task.mutable_pseudo_data()->add_values(settings.options.fixed ? study.fixed.at(name) : *next++);
  }
  return task;
}

absl::Status RunToys(Fitter& fitter, Study study, uint32_t first, uint32_t end,
                     const std::function<absl::Status(const Study&, size_t)>& take) {
  const v1::FitTask blank = study.tasks.at(0);
  while (first < end) {
    study.tasks.assign(std::min(end - first, kToysAtOnce), blank);
    study.outcomes.clear();
    for (v1::FitTask& task : study.tasks) {
      task.mutable_pseudo_data()->mutable_draw()->set_number(first++);
    }
    GW_RETURN_IF_ERROR(fitter.Run({&study, 1}));
    for (size_t task = 0; task < study.tasks.size(); ++task) {
      GW_RETURN_IF_ERROR(RefusalOf(study, task));
      GW_RETURN_IF_ERROR(take(study, task));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tester> Tester::Of(const FitResult& result, const std::string& name, double null) {
  GW_RETURN_IF_ERROR(result.Find(name).status());
  if (!result.converged() || result.status == FitStatus::kUndercut ||
      result.error_method == ErrorMethod::kNone) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a test needs a minimum with errors, but this fit is ", ToString(result.status)));
  }
  GW_ASSIGN_OR_RETURN(Study study, Study::Of(result.likelihood, result.fixed, result.errors_asked));
  Tester tester(result, name, study);
  const ParameterList& parameters = result.likelihood.parameters();
  GW_ASSIGN_OR_RETURN(tester.position_, parameters.Find(name));
  const size_t side = result.values.size();
  const size_t k = tester.k_ =
      std::ranges::find(parameters.names(), name) - parameters.names().begin();
  const Spread& spread = result.spread;
  double off_bounds = 0;
  for (size_t at = k; at < spread.steps_off_bounds.size(); at += side) {
    off_bounds += spread.steps_off_bounds[at] * spread.steps_off_bounds[at];
  }
  const double variance = spread.covariance[k * side + k] + off_bounds;
  if (variance > 0) tester.step_ = std::sqrt(variance);
  if (k < spread.profile_scales.size()) tester.scale_ = spread.profile_scales[k];
  const ParameterOptions& settings = parameters.all()[tester.position_].settings.options;
  const double gap = settings.lower - null;
  tester.null_ = gap > 0 && gap < kNegligible * tester.step_ ? settings.lower : null;
  tester.highest_ = settings.upper;

  tester.DescribeTest(study.AddTask(result.values), {});
  GW_RETURN_IF_ERROR(tester.Run(study));
  GW_ASSIGN_OR_RETURN(tester.best_, Accepted(study, 0));
  GW_RETURN_IF_ERROR(tester.Check(tester.best_.value(), "its best value"));
  GW_RETURN_IF_ERROR(tester.Hold({tester.null_}));
  for (const std::string& lost : tester.held_.at(tester.null_).undetermined) {
    if (std::ranges::count(result.undetermined, lost) > 0) continue;
    return absl::InvalidArgumentError(
        ir::Quoted(lost) +
        " has no effect when there is no signal, so a test would depend on where the fit looked; "
        "fix it, and repeat this for each of its values");
  }
  return tester;
}

Fitter Tester::NewFitter(OnProgress on_progress) const {
  return {*Access::Of(blank_.likelihood).cluster, std::move(on_progress)};
}

absl::Status Tester::Run(Study& study) const { return NewFitter(nullptr).Run({&study, 1}); }

void Tester::DescribeTest(v1::FitTask& task, const Numbers& values) const {
  v1::HypothesisTest& test = *task.mutable_test();
  test.set_parameter(position_);
  test.set_null_value(null_);
  test.mutable_values()->Add(values.begin(), values.end());
}

absl::Status Tester::Check(const FitResult& found, const std::string& place) const {
  if (!found.converged()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the fit with ", ir::Quoted(name_), " at ", place,
                     " did not converge: ", absl::StrJoin(found.notes, "; ")));
  }
  if (Rise(*result_, found) >= -kAsLow) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "there is a lower minimum, at (", absl::StrJoin(found.values, ", "), "); fit from there"));
}

absl::Status Tester::Hold(const Numbers& values) {
  Study study = blank_;
  for (const double value : values) {
    if (held_.contains(value)) continue;
    v1::ProfilePoint& point = *study.AddTask(best_.value().values).mutable_profile();
    point.set_parameter(position_);
    point.set_value(value);
  }
  if (!study.tasks.empty()) GW_RETURN_IF_ERROR(Run(study));
  for (size_t task = 0; task < study.tasks.size(); ++task) {
    const double value = study.tasks[task].profile().value();
    GW_ASSIGN_OR_RETURN(FitResult found, Accepted(study, task));
    // A value at which the likelihood is invalid cannot have given these data.
    if (!std::isinf(found.objective)) GW_RETURN_IF_ERROR(Check(found, absl::StrCat(value)));
    held_.emplace(value, std::move(found));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tester::Numbers> Tester::Observed(const Numbers& values) {
  GW_RETURN_IF_ERROR(Hold(values));
  Numbers statistics;
  for (const double value : values) {
    const double rise = std::max(held_.at(value).objective - best_.value().objective, 0.0);
    statistics.push_back(value == null_ || value > best() ? 2 * rise : 0);
  }
  return statistics;
}

// The other parameters are at their best for the data, given the true value.
absl::StatusOr<Study> Tester::OfPseudoData(double truth, const Numbers& values) {
  GW_RETURN_IF_ERROR(Hold({truth}));
  const FitResult& held = held_.at(truth);
  Point point = (held.converged() ? held : best_.value()).values;
  point[k_] = truth;
  Study study = blank_;
  DescribeTest(AddPseudoTask(study, point), values);
  return study;
}

absl::StatusOr<std::pair<Tester::Numbers, double>> Tester::Asimov(const Numbers& values) {
  GW_ASSIGN_OR_RETURN(Study study, OfPseudoData(null_, values));
  GW_RETURN_IF_ERROR(Run(study));
  GW_ASSIGN_OR_RETURN(Numbers statistics, StatisticsOf(study, 0));
  if (std::ranges::any_of(statistics, [](double q) { return std::isnan(q); })) {
    return absl::InvalidArgumentError("a fit of the Asimov data did not converge");
  }
  return std::pair(std::move(statistics), study.outcomes[0].value()->effective_events());
}

absl::StatusOr<std::vector<Tester::Numbers>> Tester::Toys(Fitter& fitter, double truth,
                                                          const Numbers& values, uint32_t first,
                                                          uint32_t end, uint64_t seed) {
  GW_ASSIGN_OR_RETURN(Study study, OfPseudoData(truth, values));
  v1::Draw& draw = *study.tasks[0].mutable_pseudo_data()->mutable_draw();
  draw.set_seed(seed);
  // All the signals share their random numbers, which keeps CLs smooth.
  draw.set_likelihood(truth == null_ ? 0 : 1);
  std::vector<Numbers> found(values.size());
  const auto take = [&](const Study& done, size_t task) -> absl::Status {
    GW_ASSIGN_OR_RETURN(const Numbers statistics, StatisticsOf(done, task));
    for (size_t k = 0; k < found.size(); ++k) found[k].push_back(statistics[k]);
    return absl::OkStatus();
  };
  GW_RETURN_IF_ERROR(RunToys(fitter, std::move(study), first, end, take));
  return found;
}

}  // namespace gradwire::internal
