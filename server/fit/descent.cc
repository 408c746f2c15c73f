#include "server/fit/descent.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/fit/quasi_newton.h"
#include "server/fit/trust_region.h"

namespace gradwire::fit {
namespace {

// The fall that may be left, which is 0.0004 of an error. A formula has no events to make a step
// dear, and may have any scale, so it is followed much further.
constexpr double kGoal = 1e-7, kFormulaGoal = 1e-14;
// With less than this left, the next point is likely to be the last.
constexpr double kNear = 1e-2;
// The part of a value that may be rounding.
constexpr double kRounding = 1e-14;

constexpr double kDearHessian = 4;  // In gradients.
constexpr double kRunInHessians = 4;
constexpr double kLeastRun = 30;
// A run only estimates what is left, so it aims lower, and the Hessian after it is the last.
constexpr double kRunGoal = 0.01;

constexpr double kFirstRadius = 2;  // In lengths of the gradient.
constexpr double kCautiousRadius = 0.1;
// A metric falls no faster than this, so that a parameter whose effect is fading does not run off.
constexpr double kMetricMemory = 0.5;
constexpr double kGrow = 3, kShrink = 0.3;
// The fall over the predicted fall: to take a step, to keep the radius, and to widen it.
constexpr double kTolerable = 1e-4, kFair = 0.25, kGood = 0.75;

// In natural scales of the start: where a parameter counts as running off, where it counts as
// going along with one that is, and where the largest of them is brought back to.
constexpr double kRunningOff = 300, kGrown = 2;
constexpr double kSizesOfReturn[] = {100, 30, 10}, kSigns[] = {1, -1};

constexpr uint32_t kMostSteps = 2000, kMostStepsAParameter = 50;
constexpr int kMostFailures = 40;  // In a row. The radius is then past the last digit.

class Descent {
 public:
  Descent(Probe& probe, const Box& box, DescentPlan plan, Local start)
      : probe_(probe),
        box_(box),
        plan_(plan),
        here_(std::move(start)),
        first_point_(here_.point),
        first_value_(here_.value) {
    const std::vector<Part>& parts = probe.likelihood().parts;
    const auto has_data = [](const Part& part) { return part.data.has_value(); };
    is_formula_ = std::ranges::none_of(parts, has_data) && probe.likelihood().integrals.empty();
    of_squares_ = std::ranges::any_of(parts, &Part::is_least_squares);
    gauss_newton_ = of_squares_;
  }

  Task<Local> Run() {
    const uint32_t last = probe_.steps() + kMostSteps + kMostStepsAParameter * here_.point.size();
    if (gauss_newton_) co_await Examine(Want::kGaussNewton);
    for (bool going = true; going && probe_.steps() < last;) {
      going = co_await Advance();
      if (going && Growth() > next_growth_) co_await TryTheFarSide();
      if (!going && gauss_newton_) {
        gauss_newton_ = false;
        radius_ = 0;
        going = co_await Examine(Want::kVerdict);
      }
    }
    if (!here_.evidence) co_await Examine(Want::kVerdict);
    co_return std::move(here_);
  }

 private:
  // False if that is invalid, and then nothing changes.
  Task<bool> Examine(Want want) {
    Local found = co_await probe_.At(here_.point, want);
    if (!found.valid()) co_return false;
    here_ = std::move(found);
    co_return true;
  }

  // The most that any parameter has grown to, in natural scales of its start.
  double Growth() const {
    double most = 0;
    for (size_t k = 0; k < first_point_.size(); ++k) {
      most = std::max(most, std::abs(here_.point[k]) / NaturalScale(first_point_[k]));
    }
    return most;
  }

  // Couplings run off together when the wave that they are relative to is passing through 0. The
  // way downhill then leads through infinity, and comes back with all their signs changed.
  Task<bool> TryTheFarSide() {
    const double growth = Growth();
    next_growth_ = kRunningOff * growth;
    Local best;
    for (const double size : kSizesOfReturn) {
      // The near side comes first, so that a sign which does not matter stays as it is.
      for (const double sign : kSigns) {
        Vector point = here_.point;
        for (size_t k = 0; k < point.size(); ++k) {
          const bool grown = std::abs(point[k]) > kGrown * NaturalScale(first_point_[k]);
          if (grown) point[k] *= sign * size / growth;
        }
        Local trial = co_await probe_.At(box_.Clipped(std::move(point)), Want::kGradient);
        if (trial.value < std::min(here_.value, best.value)) best = std::move(trial);
      }
    }
    if (!best.valid()) co_return false;
    here_ = std::move(best);
    metric_.clear();
    radius_ = 0;
    next_growth_ = kRunningOff;
    co_return co_await Examine(WantAfter(kInfinity));
  }

  void UpdateMetric() {
    if (plan_.cautious) {
      metric_.resize(here_.point.size());
      for (size_t k = 0; k < metric_.size(); ++k) {
        const double first = first_point_[k] == 0 ? 1 : std::abs(first_point_[k]);
        metric_[k] = 1 / std::max(std::abs(here_.point[k]), 0.1 * first);
      }
      return;
    }
    Metric metric = CurvatureMetric(here_);
    for (size_t k = 0; k < metric_.size() && !is_dear(); ++k) {
      metric[k] = std::max(metric[k], kMetricMemory * metric_[k]);
    }
    metric_ = std::move(metric);
  }

  bool is_dear() const {
    return here_.hessian.rows == 0 || (plan_.hessian_cost > kDearHessian && !of_squares_);
  }

  // A likelihood may be on any scale, so the goal is also small beside the whole fall, and beside
  // what is left of a sum of squares.
  double Goal(double expected) const {
    double scale = std::min(plan_.unit, first_value_ - here_.value + expected);
    if (of_squares_) scale = std::min(scale, std::abs(here_.value));
    return (is_formula_ ? kFormulaGoal : kGoal) * scale;
  }

  Want WantAfter(double fall) const {
    if (gauss_newton_) return Want::kGaussNewton;
    // With no weights the evidence is free.
    const bool judges = !probe_.likelihood().sandwich || fall < kNear * plan_.unit;
    return judges ? Want::kVerdict : Want::kHessian;
  }

  // Moves to a lower point, or returns false.
  Task<bool> Advance() {
    UpdateMetric();
    // In the cautious metric, a unit is as long as a parameter is large.
    QuadraticModel model(here_, box_, metric_, plan_.cautious ? 1e-6 : plan_.unit);
    if (!(model.gradient_length() > 0)) co_return false;
    if (radius_ == 0) {
      radius_ =
          plan_.cautious ? kCautiousRadius : std::max(kFirstRadius * model.gradient_length(), 1.0);
    }
    const double noise = kRounding * std::abs(here_.value);
    for (int failures = 0; failures < kMostFailures; ++failures) {
      QuadraticModel::TrialMove step = model.Within(radius_);
      if (step.point == here_.point) break;
      if (!(step.fall > 0)) {  // Bounds have spoilt it.
        radius_ = kShrink * std::min(radius_, step.length);
        continue;
      }
      const double goal = Goal(step.fall);
      // Only a radius that steps have failed at shows that a longer one would gain no more.
      if (step.fall <= (step.whole ? std::max(goal, noise) : failures > 0 ? noise : 0)) break;
      if (is_dear() && failures == 0) {
        const bool lower = co_await RunQuasiNewton(model, goal);
        if (lower) co_return true;
      }
      const bool has_hessian = here_.hessian.rows > 0;
      Local trial = co_await probe_.At(std::move(step.point),
                                       has_hessian ? WantAfter(step.fall) : Want::kGradient);
      bool leaps = false;
      if (trial.value < here_.value)
        leaps = co_await LeapsOverOrigin(probe_, model, here_, trial.point);
      const double ratio = leaps ? 0 : (here_.value - trial.value) / step.fall;
      if (!(ratio >= kFair)) radius_ = kShrink * std::min(radius_, step.length);
      if (ratio > kGood) radius_ = std::max(radius_, kGrow * step.length);
      if (!(ratio > kTolerable)) continue;
      here_ = std::move(trial);
      if (!has_hessian) co_await Examine(Want::kVerdict);
      co_return true;
    }
    co_return false;
  }

  // The model is of no more use if this returns true.
  Task<bool> RunQuasiNewton(const QuadraticModel& model, double goal) {
    const double steps = std::clamp(kRunInHessians * plan_.hessian_cost, kLeastRun, 1e6);
    QuasiNewton run(probe_, box_, model);
    Local lower = co_await run.Descend(here_, kRunGoal * goal, static_cast<uint32_t>(steps));
    if (!(lower.value < here_.value)) co_return false;
    double squares = 0;
    for (size_t k = 0; k < metric_.size(); ++k) {
      squares += std::pow((lower.point[k] - here_.point[k]) * metric_[k], 2);
    }
    radius_ = std::sqrt(squares);
    here_ = std::move(lower);
    co_await Examine(WantAfter(0));
    co_return true;
  }

  Probe& probe_;
  const Box& box_;
  const DescentPlan plan_;
  Local here_;
  const Vector first_point_;
  const double first_value_;
  bool is_formula_, of_squares_, gauss_newton_;
  double next_growth_ = kRunningOff;  // At which to try the far side.
  Metric metric_;
  double radius_ = 0;  // Zero until there is a model to choose it by.
};

}  // namespace

Task<Local> Descend(Probe& probe, const Box& box, DescentPlan plan, Local start) {
  Descent descent(probe, box, plan, std::move(start));
  Local end = co_await descent.Run();
  co_return end;
}

}  // namespace gradwire::fit
