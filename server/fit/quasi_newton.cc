#include "server/fit/quasi_newton.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace gradwire::fit {
namespace {

constexpr size_t kMostPairs = 64;
constexpr int kMostTrials = 12;
// Wolfe's conditions: a step must gain this part of what the gradient promises, and is too short if
// it leaves this part of the derivative along the line.
constexpr double kLeastGain = 1e-4, kStillSteep = 0.9;
constexpr double kGrowth = 4;

// Of the parabola with these values at 0 and 1, and this derivative at 0.
double LowestOfParabola(double rise, double derivative) {
  return 0.5 * derivative / (derivative - rise);
}

}  // namespace

Task<bool> LeapsOverOrigin(Probe& probe, const QuadraticModel& model, const Local& from,
                           const Vector& to) {
  std::optional<Vector> between = model.Reversal(from.point, to);
  if (!between) co_return false;
  const Local ridge = co_await probe.At(*std::move(between), Want::kGradient);
  co_return ridge.valid() && ridge.value > from.value;
}

Vector QuasiNewton::Direction(const Local& here) const {
  const auto drop_blocked = [&](Vector& uphill) {
    for (size_t k = 0; k < uphill.size(); ++k) {
      if (here.point[k] == box_.Ahead(k, -here.gradient[k])) uphill[k] = 0;
    }
  };
  Vector direction = here.gradient;
  drop_blocked(direction);
  std::array<double, kMostPairs> shares{};
  for (size_t k = pairs_.size(); k-- > 0;) {
    shares[k] = Dot(pairs_[k].move, direction) / pairs_[k].curvature;
    AddScaled(direction, -shares[k], pairs_[k].change);
  }
  model_.Precondition(direction);
  for (double& element : direction) element *= scale_;
  for (size_t k = 0; k < pairs_.size(); ++k) {
    const Pair& pair = pairs_[k];
    AddScaled(direction, shares[k] - Dot(pair.change, direction) / pair.curvature, pair.move);
  }
  drop_blocked(direction);
  for (double& element : direction) element = -element;
  return direction;
}

void QuasiNewton::Remember(const Local& before, const Local& after) {
  Pair pair{after.point, after.gradient};
  AddScaled(pair.move, -1, before.point);
  AddScaled(pair.change, -1, before.gradient);
  for (size_t k = 0; k < pair.move.size(); ++k) {
    if (pair.move[k] == 0) pair.change[k] = 0;  // It is at a bound.
  }
  pair.curvature = Dot(pair.move, pair.change);
  Vector expected = pair.change;
  model_.Precondition(expected);
  const double scale = pair.curvature / Dot(pair.change, expected);
  if (!(scale > 0 && scale < kInfinity)) return;
  scale_ = scale;
  if (pairs_.size() == kMostPairs) pairs_.pop_front();
  pairs_.push_back(std::move(pair));
}

Vector QuasiNewton::Along(const Local& here, const Vector& direction, double length) const {
  Vector point = here.point;
  for (size_t k = 0; k < point.size(); ++k) {
    const double moved = point[k] + length * direction[k];
    const double furthest = model_.Furthest(k, point[k], direction[k]);
    point[k] = direction[k] < 0 ? std::max(moved, furthest) : std::min(moved, furthest);
  }
  return point;
}

Task<Local> QuasiNewton::SearchLine(const Local& here, const Vector& direction) {
  Local best;
  double length = 1;
  bool shortened = false;
  for (int count = 0; count < kMostTrials; ++count) {
    Vector point = Along(here, direction, length);
    if (point == here.point || point == best.point) break;
    Vector move = point;
    AddScaled(move, -1, here.point);
    const double derivative = Dot(move, here.gradient);
    double rise = kInfinity;
    if (derivative < 0) {  // Bounds may have turned it uphill.
      Local trial = co_await probe_.At(std::move(point), Want::kGradient);
      bool leaps = false;
      if (trial.value < here.value)
        leaps = co_await LeapsOverOrigin(probe_, model_, here, trial.point);
      if (!leaps) rise = trial.value - here.value;
      if (rise <= kLeastGain * derivative && trial.value < best.value) {
        best = std::move(trial);
        if (shortened || Dot(move, best.gradient) > kStillSteep * derivative) break;
        length *= kGrowth;
        continue;
      }
    }
    if (best.valid()) break;
    shortened = true;
    length *= rise < kInfinity ? std::clamp(LowestOfParabola(rise, derivative), 0.1, 0.5) : 0.25;
  }
  co_return best;
}

Task<Local> QuasiNewton::Descend(const Local& start, double goal, uint32_t most_steps) {
  Local here{.point = start.point, .value = start.value, .gradient = start.gradient};
  for (const uint32_t first = probe_.steps(); probe_.steps() - first < most_steps;) {
    const Vector direction = Direction(here);
    if (!(-0.5 * Dot(direction, here.gradient) > goal)) break;
    Local lower = co_await SearchLine(here, direction);
    if (!lower.valid()) break;
    Remember(here, lower);
    here = std::move(lower);
  }
  co_return here;
}

}  // namespace gradwire::fit
