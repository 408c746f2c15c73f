#include "server/fit/trust_region.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gradwire::fit {
namespace {

// A parameter that cancels out of the likelihood has derivatives of pure rounding. A curvature of
// this part of the value, over the parameter's natural scale, keeps it where it is.
constexpr double kRounding = 1e-13;
constexpr double kLeastCurvature = 1e-200;
// A step goes only this far toward a bound that is more than an error away. On the bound itself a
// component may vanish, and its other parameters could then never move again.
constexpr double kTowardBound = 0.9;
constexpr double kLeastShift = 1e-15;
constexpr double kRadiusSlack = 1.1;
constexpr int kMostFactorings = 40;
// Parameters are pinned in the order that the step meets their bounds, since the step of the rest
// may then be quite different. Those within this factor go together.
constexpr double kPinnedTogether = 3;
constexpr int kMostPinnings = 6;

double Ridge(const Local& here, size_t k) {
  const double scale = NaturalScale(here.point[k]);
  return std::max(kRounding * std::abs(here.value) / scale / scale, kLeastCurvature);
}

}  // namespace

// Away from a minimum a diagonal element may pass through zero, so the others must be heard too.
// They change nothing if the Hessian is positive definite.
Metric CurvatureMetric(const Local& here) {
  const size_t size = here.point.size();
  Vector scales(size), plain(size);  // The second is the metric times the natural scale.
  for (size_t k = 0; k < size; ++k) {
    scales[k] = NaturalScale(here.point[k]);
    const double curvature = here.hessian.rows > 0 ? std::abs(here.hessian[k][k]) : 0;
    const double steepness = std::abs(here.gradient[k]) / scales[k];
    plain[k] = scales[k] * std::sqrt(std::max({curvature, steepness, Ridge(here, k)}));
  }
  Metric metric(size);
  for (size_t i = 0; i < size; ++i) {
    double most = plain[i];
    for (size_t j = 0; j < here.hessian.rows; ++j) {
      const double element = std::abs(here.hessian[i][j]) * scales[i] * scales[j];
      if (element > most * plain[j]) {
        most = std::max(most, element / std::max(plain[j], std::sqrt(element)));
      }
    }
    metric[i] = most / scales[i];
  }
  return metric;
}

QuadraticModel::QuadraticModel(const Local& here, const Box& box, const Metric& metric, double unit)
    : here_(here), box_(box), metric_(metric), unit_(unit) {
  loose_.places.reserve(here.point.size());
  for (size_t k = 0; k < here.point.size(); ++k) {
    if (here.point[k] != box.Ahead(k, -here.gradient[k])) loose_.places.push_back(k);
  }
  Fill(loose_, {});
  gradient_length_ = Norm(loose_.gradient);
}

void QuadraticModel::Fill(System& system, const Vector& moves) const {
  const size_t size = system.places.size();
  system.hessian = Matrix(size, size);
  system.gradient.resize(size);
  for (size_t a = 0; a < size; ++a) {
    const size_t i = system.places[a];
    double gradient = here_.gradient[i];
    if (here_.hessian.rows > 0) {
      gradient += Dot(moves, here_.hessian[i]);
      for (size_t b = 0; b < size; ++b) {
        const size_t j = system.places[b];
        system.hessian[a][b] = here_.hessian[i][j] / (metric_[i] * metric_[j]);
      }
    }
    system.gradient[a] = gradient / metric_[i];
    system.hessian[a][a] += Ridge(here_, i) / metric_[i] / metric_[i];
  }
}

// From a shift that is too small, Newton's method on 1 / |step| rises to the right one. Where the
// matrix is not positive definite, bisection finds such a shift. If there is none, the gradient has
// almost no part along the negative curvature. That is so along a symmetry of the likelihood, where
// a move gains nothing, so the step stays short. A true saddle is left to the verdict.
void QuadraticModel::Solve(System& system, double radius) {
  const auto attempt = [&](double shift) {
    if (!system.factors.Factor(system.hessian, shift)) return false;
    system.shift = shift;
    system.step = system.gradient;
    system.factors.Solve(system.step);
    for (double& element : system.step) element = -element;
    return AllFinite(system.step);
  };
  // The first is known to fail, and the second to give a step within the radius.
  const double least = system.shift;
  double low = std::max(least, kLeastShift);
  double high = std::max(Norm(system.gradient) / radius + Norm(system.hessian.entries), low) * 2;
  double shift = least;
  bool too_long = false;
  for (int count = 0; count < kMostFactorings; ++count) {
    if (!attempt(shift)) {
      low = std::max(low, shift);
    } else if (const double length = Norm(system.step); length > kRadiusSlack * radius) {
      Vector twice = system.step;
      system.factors.Solve(twice);
      low = std::max(low, shift);
      shift += length / Dot(system.step, twice) * length * (length / radius - 1);
      too_long = true;
      if (shift > low && shift < high) continue;
    } else {
      system.whole = !too_long && (shift == least || length < radius / 2);
      if (shift == least || length >= radius / 2) return;
      high = shift;
    }
    if (high < 3 * low) break;
    shift = std::sqrt(low * high);
  }
  system.whole = !too_long;
  if (attempt(too_long ? high : 2 * high)) return;
  // Only overflow gets here.
  system.factors.Factor(Matrix(system.hessian.rows, system.hessian.rows), 1);
  system.step.assign(system.gradient.size(), 0);
}

std::optional<Vector> QuadraticModel::Reversal(const Vector& from, const Vector& to) const {
  double square = 0, product = 0, others = 0;
  for (size_t k = 0; k < from.size(); ++k) {
    const double before = from[k] * metric_[k], after = to[k] * metric_[k];
    (before * after < 0 ? square : others) += before * before;
    product += std::min(before * after, 0.0);
  }
  if (!(square > others)) return std::nullopt;
  Vector point = from;
  for (size_t k = 0; k < point.size(); ++k) {
    point[k] += square / (square - product) * (to[k] - from[k]);
  }
  return box_.Clipped(std::move(point));
}

double QuadraticModel::Furthest(size_t k, double value, double direction) const {
  const double bound = box_.Ahead(k, direction);
  const double room = (bound - value) * metric_[k];
  return room * room <= unit_ ? bound : value + kTowardBound * (bound - value);
}

// The first parameter that would go too far is pinned, and the others are found again. If the model
// needed a shift they get a larger one, since their curvature is stale once the pinned have moved:
// that of a phase goes with its magnitude.
QuadraticModel::TrialMove QuadraticModel::Within(double radius) {
  loose_.shift = 0;
  Solve(loose_, radius);
  Vector point = here_.point, moves;
  System rest;
  const System* system = &loose_;
  for (int pinnings = 0;; ++pinnings) {
    // The part of its move that each may make.
    Vector shares(system->places.size(), 1);
    for (size_t a = 0; a < shares.size(); ++a) {
      const size_t k = system->places[a];
      const double move = system->step[a] / metric_[k];
      const double furthest = Furthest(k, here_.point[k], move);
      point[k] = here_.point[k] + move;
      if (move < 0 ? point[k] >= furthest : point[k] <= furthest) continue;
      point[k] = furthest;
      shares[a] = (furthest - here_.point[k]) / move;
    }
    const double first = shares.empty() ? 1 : std::ranges::min(shares);
    if (!(first < 1) || pinnings == kMostPinnings) {
      return Describe(std::move(point), system->whole && pinnings == 0);
    }
    std::vector<size_t> unpinned;
    moves.resize(point.size());
    for (size_t a = 0; a < shares.size(); ++a) {
      const size_t k = system->places[a];
      if (shares[a] < 1 && shares[a] <= kPinnedTogether * first) {
        moves[k] = point[k] - here_.point[k];
      } else {
        unpinned.push_back(k);
      }
    }
    rest.places = std::move(unpinned);
    Fill(rest, moves);
    rest.shift = 2 * loose_.shift;
    Solve(rest, radius);
    system = &rest;
  }
}

QuadraticModel::TrialMove QuadraticModel::Describe(Vector point, bool whole) const {
  Vector moves = point;
  AddScaled(moves, -1, here_.point);
  double rise = Dot(moves, here_.gradient), squares = 0;
  for (size_t k = 0; k < moves.size(); ++k) {
    if (here_.hessian.rows > 0) rise += 0.5 * moves[k] * Dot(moves, here_.hessian[k]);
    squares += (moves[k] * metric_[k]) * (moves[k] * metric_[k]);
  }
  return {std::move(point), -rise, std::sqrt(squares), whole};
}

void QuadraticModel::Precondition(std::span<double> gradient) const {
  const std::vector<size_t>& places = loose_.places;
  Vector scaled(places.size());
  for (size_t a = 0; a < places.size(); ++a) scaled[a] = gradient[places[a]] / metric_[places[a]];
  loose_.factors.Solve(scaled);
  std::ranges::fill(gradient, 0);
  for (size_t a = 0; a < places.size(); ++a) gradient[places[a]] = scaled[a] / metric_[places[a]];
}

}  // namespace gradwire::fit
