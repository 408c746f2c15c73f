#include "server/fit/scrutiny.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "server/fit/by_values.h"
#include "server/fit/hashing.h"

namespace gradwire::fit {
namespace {

// The steps that check the Hessian start at a quarter of an error, and each is a quarter as long.
constexpr int kRungs = 10;
// A likelihood that is a parabola only within 1/64 of an error has every parameter examined.
constexpr int kLateRung = 3;
// Of a curvature. One that is out by this much makes an error out by half as much. A parameter
// that is strongly correlated is held to the second, since its error is more sensitive.
constexpr double kTolerance = 0.1, kLeastTolerance = 0.03;
// A smooth likelihood's excess over its parabola falls by 4 when the step is halved.
constexpr double kSmoothFall = 2.5;
// Of a curvature. So much of an excess may come from events at which only the curvature jumps.
constexpr double kMild = 0.3;
// A rise this many times the parabola's, on both sides, is that of a higher power.
constexpr double kSteeper = 3;
// In units: a fall that counts, and a change in value that the gradient may leave unexplained over
// one error. Steps that add up to less move the minimum by under a tenth of an error.
constexpr double kLower = 1e-3, kUnexplained = 0.1;
constexpr double kRounding = 1e-13;  // Of a value.
// In errors. Over this a smooth gradient changes by far less than kLower an error.
constexpr double kHairs = 1e-5;
// With more, only the rough parameters of a fit that is stuck are examined.
constexpr size_t kFewParameters = 50;

// The change in value that the trapezoid rule on the gradient leaves unexplained.
double Unexplained(const Local& from, const Local& to, uint32_t k) {
  const double length = to.point[k] - from.point[k];
  return to.value - from.value - 0.5 * length * (from.gradient[k] + to.gradient[k]);
}

}  // namespace

Task<Finding> Scrutiny::OfMinimum(const Verdict& verdict, bool of_hessian) {
  constexpr double kLeastScale = 1e-8;  // Residuals that are all rounding have no scale.
  const Local& centre = verdict.local();
  const double unit = verdict.evidence().unit;
  const double scale = std::max(ScaleOfChanges(probe_.likelihood(), verdict), kLeastScale * unit);
  finding_ = {};
  lower_than_ = centre.value - kLower * scale - kRounding * std::abs(centre.value);

  Roughness least = Roughness::kBranching;
  if (of_hessian) {
    const std::optional<int> rung = co_await ClimbDown(verdict, scale);
    finding_.misleads = !rung;
    if (rung != 0) least = Roughness::kUnderRoot;
    if (rung.value_or(kLateRung) >= kLateRung) least = Roughness::kSmooth;
  }
  Matrix inverse;
  for (uint32_t k = 0; k < centre.point.size() && !finding_.step; ++k) {
    if (box_.IsHeld(k) || roughness_[k] < least) continue;
    if (inverse.rows == 0) inverse = verdict.InverseHessian();
    const double curvature = centre.hessian[k][k];
    const double tolerance = kTolerance / (curvature * inverse[k][k]);
    Axis axis{k, std::sqrt(scale / curvature), curvature,
              tolerance < kTolerance ? std::max(tolerance, kLeastTolerance) : kTolerance};
    // A parameter that only moves a step or a kink has no curvature to go by.
    if (roughness_[k] == Roughness::kBranching && !(axis.length < NaturalScale(centre.point[k]))) {
      axis.length = co_await ErrorAlongAxis(probe_, box_, centre, k, scale);
    }
    if (!(axis.length < kInfinity)) continue;
    co_await Examine(centre, axis, scale);
    if (rippling_[k] && !finding_.misleads) {
      finding_.misleads = co_await LookForRipples(centre, axis, scale);
    }
  }
  co_return std::move(finding_);
}

Task<Finding> Scrutiny::OfStuck(Vector point) {
  finding_ = {};
  lower_than_ = -kInfinity;
  Local centre = co_await probe_.At(point, Want::kHessian);
  if (!centre.valid()) centre = co_await probe_.At(point, Want::kGradient);
  for (uint32_t k = 0; k < point.size() && centre.valid() && !finding_.step; ++k) {
    const bool suspect = roughness_[k] != Roughness::kSmooth || point.size() <= kFewParameters;
    const bool settled = finding_.misleads && roughness_[k] != Roughness::kBranching;
    if (box_.IsHeld(k) || !suspect || settled) continue;
    const double length = co_await ErrorAlongAxis(probe_, box_, centre, k, unit_);
    const double curvature = centre.hessian.rows > 0 ? centre.hessian[k][k] : 0;
    if (length == kInfinity) continue;
    co_await Examine(centre, {k, length, curvature, kTolerance}, unit_);
    if (roughness_[k] == Roughness::kBranching && !finding_.step) {
      // The edge of a density that does not fall to 0 is a step of infinite height.
      const double downhill = -std::copysign(kHairs * length, centre.gradient[k]);
      const Local beyond = co_await Beside(centre, k, downhill);
      if (!beyond.valid() && std::abs(centre.gradient[k]) * length > kUnexplained * unit_)
        finding_.step = k;
    }
    // Between two kinks there is no curvature at all.
    if (roughness_[k] != Roughness::kSmooth && curvature == 0) finding_.misleads = true;
    // One kink stops a descent, however little all of them add to the curvature.
    if (roughness_[k] == Roughness::kSmooth || finding_.misleads) continue;
    const Local low = co_await Beside(centre, k, -kHairs * length);
    const Local high = co_await Beside(centre, k, kHairs * length);
    finding_.misleads = low.valid() && high.valid() &&
                        (high.gradient[k] - low.gradient[k]) * length > kLower * unit_;
  }
  co_return std::move(finding_);
}

// The step goes equally far along all the conjugate directions, and the gradient at its two ends
// shows each direction's curvature apart.
Task<std::optional<int>> Scrutiny::ClimbDown(const Verdict& verdict, double scale) {
  const Local& centre = verdict.local();
  const double unit = verdict.evidence().unit;
  const Matrix steps = verdict.ErrorSteps();
  double share = std::sqrt(scale / unit / steps.rows);
  for (int rung = 0; rung < kRungs && steps.rows > 0; ++rung) {
    share /= 4;
    Matrix excess(2, centre.point.size());  // Of each end's gradient over the Hessian's forecast.
    bool holds = true;
    for (size_t side = 0; side < 2 && holds; ++side) {
      Vector point = centre.point;
      for (size_t row = 0; row < steps.rows; ++row) {
        AddScaled(point, Mix(row) % 2 == side ? share : -share, steps[row]);
      }
      Local end = co_await probe_.At(box_.Clipped(std::move(point)), Want::kGradient);
      holds = end.valid();
      Vector move = end.point;
      AddScaled(move, -1, centre.point);
      for (size_t k = 0; k < move.size() && holds; ++k) {
        excess[side][k] = end.gradient[k] - centre.gradient[k] - Dot(centre.hessian[k], move);
      }
      if (end.value < std::min(lower_than_, finding_.lower.value)) finding_.lower = std::move(end);
    }
    for (size_t row = 0; row < steps.rows && holds; ++row) {
      const double first = Dot(excess[0], steps[row]) / (unit * share);
      const double second = Dot(excess[1], steps[row]) / (unit * share);
      holds = std::abs(first - second) < 2 * kTolerance && std::abs(first + second) < 1;
    }
    if (holds || finding_.lower.valid()) co_return rung;
  }
  co_return steps.rows == 0 ? std::optional(0) : std::nullopt;
}

// A minimum between two events' cusps can be a perfect parabola for an error on either side. But
// further out the values come down again.
Task<bool> Scrutiny::LookForRipples(const Local& centre, Axis axis, double scale) {
  constexpr double kErrors[] = {1.5, 2.5, 5, 10, 20, 40}, kClear = 2.5, kSetback = 0.1;
  constexpr double kShallow = 0.4;  // Of the parabola's rise.
  for (int side = -1; side <= 1; side += 2) {
    double highest = 0;
    for (size_t k = 0; k < std::size(kErrors) && highest < kClear; ++k) {
      const Local far = co_await Beside(centre, axis.k, side * kErrors[k] * axis.length);
      if (!far.valid()) break;
      const double rise = (far.value - centre.value) / scale;
      const double derivative = side * far.gradient[axis.k] * axis.length / scale;
      if (rise < highest - kSetback || derivative < -kSetback) co_return true;
      if (rise < kShallow * 0.5 * kErrors[k] * kErrors[k] && k < 2) {
        const bool kinked = co_await HasKink(centre, far, axis);
        if (kinked) co_return true;
      }
      highest = std::max(highest, rise);
    }
  }
  co_return false;
}

Task<Local> Scrutiny::Beside(const Local& centre, uint32_t k, double step) {
  Vector point = centre.point;
  point[k] += step;
  Local found = co_await probe_.At(box_.Clipped(std::move(point)), Want::kGradient);
  if (found.value < std::min(lower_than_, finding_.lower.value)) finding_.lower = found;
  co_return found;
}

Task<bool> Scrutiny::Examine(const Local& centre, Axis axis, double scale) {
  constexpr int kHalvings = 4;
  constexpr double kLeastRoom = 0.125;
  const uint32_t k = axis.k;
  const Range limits = box_.limits[k];
  const double room = std::min(centre.point[k] - limits.low, limits.high - centre.point[k]);
  const bool two_sided = room >= kLeastRoom * axis.length;
  double length = two_sided ? std::min(axis.length, room) : axis.length;
  Local low, high;
  for (int count = 0; count < kHalvings && !(low.valid() && high.valid()); ++count) {
    if (count > 0) length /= 2;
    low = co_await Beside(centre, k, -length);
    high = co_await Beside(centre, k, length);
  }
  for (const Local* end : {&low, &high}) {
    if (end->valid() && roughness_[k] != Roughness::kSmooth && !finding_.step) {
      co_await CompareValues(centre, *end, axis, scale);
    }
  }
  if (!two_sided || !low.valid() || !high.valid() || finding_.misleads) co_return false;

  const double least_rise = std::min(low.value, high.value) - centre.value;
  const double forecast = 0.5 * axis.curvature * length * length;
  if (least_rise > kSteeper * std::max(forecast, kUnexplained * scale))
    co_return finding_.misleads = true;
  // A curvature too small to matter over this length cannot mislead.
  const double least = kLower * scale / (length * length);
  double before = kInfinity;
  for (int count = 0; count < 3; ++count, length /= 2) {
    if (count > 0) {
      low = co_await Beside(centre, k, -length);
      high = co_await Beside(centre, k, length);
    }
    if (!low.valid() || !high.valid()) break;
    const double secant = (high.gradient[k] - low.gradient[k]) / (high.point[k] - low.point[k]);
    const double excess = std::abs(secant - axis.curvature);
    if (excess <= std::max(axis.tolerance * std::abs(axis.curvature), least)) break;
    if (excess > before / kSmoothFall) {
      finding_.misleads = true;
      if (roughness_[k] == Roughness::kBranching && excess < kMild * axis.curvature) {
        finding_.misleads = co_await HasKink(low, high, axis);
      }
      break;
    }
    before = excess;
  }
  co_return false;
}

// Where only the curvature jumps, as at the joint of a Crystal Ball's tail, the Hessian leaves
// nothing out. It then explains the change in the gradient over any interval that is short enough.
Task<bool> Scrutiny::HasKink(const Local& from, const Local& to, Axis axis) {
  constexpr int kHalvings = 22;
  const uint32_t k = axis.k;
  const auto unexplained = [k](const Local& a, const Local& b) {
    const double secant = (b.gradient[k] - a.gradient[k]) / (b.point[k] - a.point[k]);
    return std::abs(secant - 0.5 * (a.hessian[k][k] + b.hessian[k][k]));
  };
  Local low = co_await probe_.At(from.point, Want::kHessian);
  Local high = co_await probe_.At(to.point, Want::kHessian);
  if (!low.valid() || !high.valid()) co_return true;
  for (int count = 0; count < kHalvings; ++count) {
    Vector point = low.point;
    point[k] = std::midpoint(low.point[k], high.point[k]);
    if (point == low.point || point == high.point) break;
    Local middle = co_await probe_.At(std::move(point), Want::kHessian);
    if (!middle.valid()) co_return true;
    (unexplained(low, middle) > unexplained(middle, high) ? high : low) = std::move(middle);
    if (unexplained(low, high) > kSteeper * std::abs(axis.curvature)) co_return true;
  }
  co_return !(unexplained(low, high) < kMild * std::abs(axis.curvature));
}

// The change in value must be the integral of the gradient.
Task<bool> Scrutiny::CompareValues(const Local& centre, const Local& end, Axis axis, double scale) {
  constexpr size_t kPieces = 8;
  const uint32_t k = axis.k;
  const double length = end.point[k] - centre.point[k];
  const double cubic = length * (2 * centre.gradient[k] + end.gradient[k]) / 3 +
                       length * length * axis.curvature / 6;
  const double allowed = kUnexplained * scale + kRounding * std::abs(centre.value);
  if (std::abs(end.value - centre.value - cubic) <= allowed) co_return false;

  std::vector<Local> along = {centre};
  for (size_t piece = 1; piece < kPieces; ++piece) {
    Local next = co_await Beside(centre, k, length * piece / kPieces);
    if (!next.valid()) co_return false;
    along.push_back(std::move(next));
  }
  along.push_back(end);
  double simpson = 0;
  size_t worst = 0;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    const Local &from = along[piece], &to = along[piece + 1];
    const Local& odd = piece % 2 == 0 ? to : from;
    simpson += length / kPieces * (from.gradient[k] + to.gradient[k] + odd.gradient[k]) / 3;
    if (std::abs(Unexplained(from, to, k)) >
        std::abs(Unexplained(along[worst], along[worst + 1], k))) {
      worst = piece;
    }
  }
  if (std::abs(end.value - centre.value - simpson) <= allowed) co_return false;
  const bool jumps = co_await HasJump(along[worst], along[worst + 1], k, scale);
  if (jumps) finding_.step = k;
  co_return jumps;
}

// In a short interval the value changes by about as much as the gradient at its ends allows, even
// at the edge of a square root. Only a jump is far more.
Task<bool> Scrutiny::HasJump(Local low, Local high, uint32_t k, double scale) {
  constexpr int kHalvings = 40, kShort = 14;
  constexpr double kFarMore = 100;
  const double least = 1e-6 * scale + kRounding * std::abs(low.value);
  for (int count = 0; count < kHalvings && std::abs(Unexplained(low, high, k)) > least; ++count) {
    const double allowed = std::max(std::abs(low.gradient[k]), std::abs(high.gradient[k])) *
                           std::abs(high.point[k] - low.point[k]);
    if (count >= kShort && std::abs(high.value - low.value) > kFarMore * allowed) co_return true;
    Local middle = co_await Beside(low, k, 0.5 * (high.point[k] - low.point[k]));
    if (!middle.valid()) co_return false;
    const bool in_first =
        std::abs(Unexplained(low, middle, k)) > std::abs(Unexplained(middle, high, k));
    (in_first ? high : low) = std::move(middle);
  }
  co_return false;
}

}  // namespace gradwire::fit
