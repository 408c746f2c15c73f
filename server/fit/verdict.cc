#include "server/fit/verdict.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gradwire::fit {
namespace {

constexpr double kDistance =
    1e-4;  // Minuit's own goal for the fall that is left: 0.014 of an error.
// Eigenvalues that may be rounding, in an exact Hessian and in one from differences. Down to the
// last of these, which a double resolves, the gradient is asked whether one is real.
constexpr double kFlat = 1e-11, kFlatFromDifferences = 1e-6, kResolved = 1e-15;
// A flat direction is curved in proportion to the gradient. It can have this eigenvalue at
// kDistance from the minimum, and shows for what it is only at kLeastGradient.
constexpr double kSuspect = 1e-4, kLeastGradient = 1e-12;
constexpr double kSurelyCurved = 1e-9;
constexpr double kSaddle = 1e-6;   // A negative eigenvalue that is not a flat direction's.
constexpr double kOnBound = 1e-3;  // The fall that is left between a parameter and its bound.
// A parameter is in a flat direction if its share is more than this, or this many times its error.
constexpr double kInvolved = 1e-4, kBeyondError = 1e3;
constexpr double kBarelyResolved = 1e-8;
constexpr double kNoPush = 1e-10;  // The change that a gradient makes over a parameter's range.
// A parameter is tested for idleness if its error is this many times its value. It is idle if a
// step of one error changes the value by less than the second.
constexpr double kVague = 100, kNoChange = 1e-3;

}  // namespace

Verdict::Verdict(const Box& box, Local local)
    : box_(&box),
      local_(std::move(local)),
      flat_below_(local_.exact ? kFlat : kFlatFromDifferences),
      surely_curved_(kSurelyCurved) {
  const double unit = evidence().unit;
  for (uint32_t k = 0; k < local_.point.size(); ++k) {
    if (box.IsHeld(k)) continue;
    if (IsPressedOnBound(k)) {
      on_bound_.push_back(k);
    } else {
      loose_.push_back(k);
      scales_.push_back(1 / std::sqrt(std::abs(local_.hessian[k][k]) / unit));
    }
  }
}

// A parameter that changes almost nothing has almost no fall left, however far away its bound is.
bool Verdict::IsPressedOnBound(size_t k) const {
  const double curvature = std::abs(local_.hessian[k][k]) / evidence().unit;
  const double steepness = std::abs(local_.gradient[k]) / evidence().unit;
  const double room = std::abs(BoundAhead(k) - local_.point[k]);
  const double range = std::min(box_->limits[k].width(), NaturalScale(local_.point[k]));
  return steepness * range > kNoPush && room * curvature <= steepness &&
         room * steepness < kOnBound && room < kOnBound * range;
}

// The curvature of a parameter that changes nothing is only rounding, which the values expose.
Task<Verdict> Verdict::Of(Probe& probe, const Box& box, Local local) {
  Verdict verdict(box, std::move(local));
  const Local& centre = verdict.local_;
  const double scale = ScaleOfChanges(probe.likelihood(), verdict);
  std::vector<bool> idle(verdict.loose_.size());
  for (size_t a = 0; a < idle.size(); ++a) {
    const size_t k = verdict.loose_[a];
    const double error = verdict.scales_[a];
    if (error < kVague * std::abs(centre.point[k])) continue;
    double most = error < kInfinity ? -1 : 0;
    for (int side = -1; side <= 1 && error < kInfinity; side += 2) {
      Vector point = centre.point;
      point[k] += side * error;
      const Local beside = co_await probe.At(box.Clipped(std::move(point)), Want::kGradient);
      if (beside.valid()) most = std::max(most, std::abs(beside.value - centre.value));
    }
    idle[a] = most >= 0 && most <= kNoChange * scale;
  }
  verdict.Decompose(idle);
  if (verdict.near_flat_) co_await verdict.ConfirmSmallCurvatures(probe);
  co_return verdict;
}

// A polynomial in raw powers of a mass has real eigenvalues near 1e-13. Along such a direction the
// gradient changes as the eigenvalue says, where along a symmetry it does not change at all.
Task<bool> Verdict::ConfirmSmallCurvatures(Probe& probe) {
  constexpr double kLengths[] = {1e-1, 1e-2, 1e-3}, kTolerance = 0.05;  // In errors.
  for (size_t row = flat_count(); row-- > 0 && local_.exact;) {
    const double size = directions_.values[row];
    if (!(size > kResolved)) co_return false;
    bool confirmed = false;
    for (size_t k = 0; k < std::size(kLengths) && !confirmed; ++k) {
      const Vector step = Along(row, kLengths[k] / std::sqrt(size));
      double change = 0;
      for (int side = -1; side <= 1; side += 2) {
        Vector point = local_.point;
        AddScaled(point, side, step);
        if (point != box_->Clipped(point)) break;
        const Local beside = co_await probe.At(std::move(point), Want::kGradient);
        change += beside.valid() ? side * Dot(beside.gradient, step) / evidence().unit : kNaN;
      }
      confirmed = std::abs(change / (2 * kLengths[k] * kLengths[k]) - 1) < kTolerance;
    }
    if (!confirmed) co_return false;
    flat_below_ = surely_curved_ = std::min(flat_below_, 0.999 * size);
  }
  co_return true;
}

Vector Verdict::Along(size_t row, double length) const {
  Vector step(local_.point.size());
  for (size_t a = 0; a < loose_.size(); ++a) {
    step[loose_[a]] = directions_.vectors[row][a] * scales_[a] * length;
  }
  return step;
}

void Verdict::Decompose(const std::vector<bool>& idle) {
  const size_t size = loose_.size();
  const double unit = evidence().unit;
  for (size_t a = 0; a < size; ++a) {
    if (!idle[a]) continue;
    scales_[a] = NaturalScale(local_.point[loose_[a]]);
    idle_.push_back(loose_[a]);
  }
  Matrix scaled(size, size);
  Vector gradient(size);
  for (size_t a = 0; a < size; ++a) {
    for (size_t b = 0; b < size; ++b) {
      scaled[a][b] = local_.hessian[loose_[a]][loose_[b]] / unit * scales_[a] * scales_[b];
    }
    if (idle[a]) scaled[a][a] = 0;
    gradient[a] = local_.gradient[loose_[a]] / unit * scales_[a];
  }
  gradient_length_ = Norm(gradient);
  // Cholesky's factors take a small part of the time of eigenvectors.
  if (Cholesky factors; factors.Factor(scaled, -kSuspect) && factors.Factor(scaled)) {
    directions_ = {Vector(size, 1), factors.ConjugateDirections()};
  } else if (AllFinite(scaled.entries)) {
    directions_ = Diagonalise(scaled);
  } else {
    directions_ = {Vector(size, kNaN), Matrix(size, size)};
  }
  for (size_t a = 0; a < size; ++a) {
    derivatives_.push_back(Dot(gradient, directions_.vectors[a]));
    near_flat_ |= std::abs(directions_.values[a]) < kSuspect;
  }
}

// Where polishing has left some gradient, an eigenvalue as small as that may be a flat direction's.
size_t Verdict::flat_count() const {
  const double least = std::max(flat_below_, std::min(gradient_length_, surely_curved_));
  return std::ranges::count_if(directions_.values, [&](double size) { return size < least; });
}

double Verdict::distance() const {
  double sum = 0;
  for (size_t a = 0; a < derivatives_.size(); ++a) {
    const double curvature = std::max(std::abs(directions_.values[a]), flat_below_);
    sum += derivatives_[a] * derivatives_[a] / curvature;
  }
  return 0.5 * sum;
}

bool Verdict::is_saddle() const {
  return !loose_.empty() && directions_.values[0] < -std::max(kSaddle, 1e3 * flat_below_);
}

bool Verdict::is_minimum() const { return distance() < kDistance && !is_saddle(); }

bool Verdict::needs_polish() const {
  constexpr double kFar = 0.1;  // Beyond this, Newton's step is not to be trusted.
  if (near_flat_) return gradient_length_ > kLeastGradient && gradient_length_ < kFar;
  return distance() > 0.01 * kDistance && distance() < kFar && !is_saddle();
}

Vector Verdict::Downhill(double length, int side) const {
  Vector move(loose_.size());
  for (size_t a = 0; a < move.size(); ++a) {
    const double size = std::abs(directions_.values[a]), derivative = derivatives_[a];
    double step = size < flat_below_ ? 0 : -derivative / size;
    if (side != 0 && size < flat_below_ && derivative != 0) step = std::copysign(1, -derivative);
    if (side != 0 && a == 0 && is_saddle()) {
      step = side * (step + std::copysign(1 / std::sqrt(size), step));
    }
    AddScaled(move, step, directions_.vectors[a]);
  }
  Vector point = local_.point;
  for (const uint32_t k : on_bound_) point[k] = BoundAhead(k);
  for (size_t a = 0; a < move.size(); ++a) point[loose_[a]] += length * scales_[a] * move[a];
  return box_->Clipped(std::move(point));
}

// A direction that is only too flat to resolve moves a parameter very little, yet may hold most of
// its variance. A symmetry moves the parameters that it leaves alone only by the Hessian's own
// error. Beside a direction that is barely resolved, the two cannot be told apart.
std::vector<uint32_t> Verdict::Undetermined() const {
  const size_t flat = flat_count(), size = loose_.size();
  if (flat == 0) return {};
  if (flat < size && directions_.values[flat] < kBarelyResolved) return loose_;
  Vector squares(size);
  double own_error = local_.exact ? kResolved : kFlatFromDifferences, extent = 1;
  for (size_t row = 0; row < flat; ++row) {
    own_error = std::max(own_error, std::abs(directions_.values[row]));
    for (size_t a = 0; a < size; ++a) squares[a] += std::pow(directions_.vectors[row][a], 2);
  }
  // The gradient that is left tilts a symmetry that curves, less so the further it is from 0.
  for (size_t a = 0; a < size; ++a) {
    extent =
        std::max(extent, std::sqrt(squares[a]) * std::abs(local_.point[loose_[a]]) / scales_[a]);
  }
  own_error = std::max(own_error, gradient_length_ / extent);
  std::vector<uint32_t> found;
  for (size_t a = 0; a < size; ++a) {
    double sensitivity = 0;
    for (size_t row = flat; row < size; ++row) {
      sensitivity += std::abs(directions_.vectors[row][a]) / directions_.values[row];
    }
    const double least = std::min(kInvolved, kBeyondError * own_error * sensitivity);
    if (squares[a] > least * least) found.push_back(loose_[a]);
  }
  return found;
}

Matrix Verdict::FlatDirections() const {
  Matrix flat(flat_count(), local_.point.size());
  for (size_t row = 0; row < flat.rows; ++row) std::ranges::copy(Along(row, 1), flat[row].begin());
  return flat;
}

Matrix Verdict::StepsOffBounds() const {
  Matrix steps(on_bound_.size(), local_.point.size());
  for (size_t row = 0; row < steps.rows; ++row) {
    const size_t k = on_bound_[row];
    const double gradient = local_.gradient[k] / evidence().unit;
    const double curvature = std::abs(local_.hessian[k][k]) / evidence().unit;
    const double length = 1 / (std::abs(gradient) + std::sqrt(gradient * gradient + curvature));
    const Range limits = box_->limits[k];
    const double moved = local_.point[k] + std::copysign(length, gradient);
    steps[row][k] = std::clamp(moved, limits.low, limits.high) - local_.point[k];
  }
  return steps;
}

Matrix Verdict::ErrorSteps() const {
  const size_t flat = flat_count();
  Matrix steps(loose_.size() - flat, local_.point.size());
  for (size_t row = 0; row < steps.rows; ++row) {
    const double length = 1 / std::sqrt(directions_.values[flat + row]);
    std::ranges::copy(Along(flat + row, length), steps[row].begin());
  }
  return steps;
}

Matrix Verdict::InverseHessian() const {
  Matrix inverse = Gram(ErrorSteps());
  for (double& entry : inverse.entries) entry /= evidence().unit;
  return inverse;
}

double ScaleOfChanges(const Likelihood& likelihood, const Verdict& verdict) {
  const bool of_squares = std::ranges::all_of(likelihood.parts, &Part::is_least_squares);
  return std::min(verdict.evidence().unit,
                  of_squares ? std::abs(verdict.local().value) : kInfinity);
}

}  // namespace gradwire::fit
