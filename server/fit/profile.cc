#include "server/fit/profile.h"

#include <algorithm>
#include <cmath>

#include "server/fit/settle.h"

namespace gradwire::fit {
namespace {

constexpr int kSearches = 6, kTrials = 60, kSections = 14;
// Of the root of an end's rise, and of the distance to an end at which the profile jumps.
constexpr double kPrecision = 1e-4, kJumpPrecision = 1e-6;
constexpr double kLower = 1e-3;                      // Of the rise: a fall that moves the minimum.
constexpr double kMostGrowth = 4, kFurthest = 1e12;  // The second is in first steps.

}  // namespace

Profile::Profile(Probe& probe, const v1::ProfilePoint& settings)
    : probe_(probe),
      held_(probe.likelihood().parameters[settings.parameter()]),
      covariance_(settings.covariance().begin(), settings.covariance().end()),
      box_(probe.likelihood()),
      limits_(held_.limits()) {}

void Profile::Tie(const Parameter& companion, const Vector& origin) {
  const size_t own = held_.position, other = companion.position;
  const Line line{other, origin[own], origin[other], covariance_[other] / covariance_[own]};
  line_ = line;
  limits_ = held_.limits();
  if (line.slope == 0) return;
  const double first = line.origin + (companion.limits().low - origin[other]) / line.slope;
  const double second = line.origin + (companion.limits().high - origin[other]) / line.slope;
  limits_ = {std::max(limits_.low, std::min(first, second)),
             std::min(limits_.high, std::max(first, second))};
}

Task<Ending> Profile::At(double value, Vector near) {
  const size_t place = held_.position;
  Vector guess = near;
  if (held_.fixed) {
    Objective changed = probe_.objective();
    changed.fixed[place] = value;
    probe_.Change(std::move(changed));
  } else {
    box_.Hold(place, value);
    // The others follow as their correlations say.
    if (!covariance_.empty() && covariance_[place] > 0) {
      AddScaled(guess, (value - near[place]) / covariance_[place], covariance_);
    }
    near[place] = value;
  }
  if (line_) {
    const Range limits = probe_.likelihood().Free(line_->companion).limits();
    const double tied = line_->companion_origin + line_->slope * (value - line_->origin);
    near[line_->companion] = std::clamp(tied, limits.low, limits.high);
    box_.Hold(line_->companion, near[line_->companion]);
  }
  guess = AllFinite(guess) ? box_.Clipped(std::move(guess)) : near;
  Ending ending = co_await Settle(probe_, box_, guess, Purpose::kValues);
  if (!ending.verdict && (guess != near || ending.value == kInfinity)) {
    ending = co_await SettleHeld(probe_, box_, near);
  }
  co_return ending;
}

Task<Profile::Place> Profile::Visit(double value, Vector near) {
  Ending ending = co_await At(value, std::move(near));
  const bool known = ending.verdict || ending.value == kInfinity;
  Place place{value, known ? ending.value : kNaN, std::move(ending.point)};
  if (place.objective < lowest_.objective) lowest_ = place;
  visited_ = {std::min(visited_.low, value), std::max(visited_.high, value)};
  co_return place;
}

// The root of a parabola's rise is straight, so the secant method is applied to that. The sign of
// `step` gives the side.
Task<double> Profile::FindEnd(Place centre, double rise, double step) {
  const double side = std::copysign(1, step);
  const double bound = step < 0 ? limits_.low : limits_.high;
  const double half_turn = held_.periodic ? held_.bounds.width() / 2 : kInfinity;
  const double room = std::min(std::abs(bound - centre.value), half_turn);
  const auto value_at = [&](double distance) {
    return distance < room || held_.periodic ? centre.value + side * distance : bound;
  };
  Vector near = centre.point;
  double inner = 0, inner_height = 0, outer = kInfinity, outer_height = kNaN;
  double distance = std::min(std::abs(step), room);
  for (int count = 0; count < kTrials && inner < room; ++count) {
    Place place = co_await Visit(value_at(distance), near);
    const double above = place.objective - centre.objective;
    const double height = above < 0 ? 0 : std::sqrt(above / rise);
    if (std::abs(height - 1) < kPrecision) co_return value_at(distance / height);
    if (height < 1) {
      inner = distance;
      inner_height = height;
      near = std::move(place.point);
    } else {
      outer = distance;
      outer_height = height;
    }
    if (outer == kInfinity) {
      // It aims further beyond at each try, so that a profile which levels off is seen to.
      const double growth = std::min((1 + 0.02 * count * count) / height, kMostGrowth);
      distance = std::min(distance * growth, room);
      if (distance > kFurthest * std::abs(step)) co_return side* kInfinity;
    } else if (outer - inner < kJumpPrecision * outer) {
      co_return std::isnan(outer_height) ? kNaN : value_at(inner);
    } else {
      const double share = (1 - inner_height) / (outer_height - inner_height);
      distance = inner + (outer - inner) * (share > 0 && count % 3 != 2 ? share : 0.5);
    }
  }
  co_return inner < room ? kNaN : value_at(room);
}

// The golden section, for a parameter that no fit moves.
Task<bool> Profile::Narrow(Range around) {
  constexpr double kGolden = 0.381966;
  for (int count = 0; count < kSections; ++count) {
    const double best = lowest_.value;
    const bool upward = around.high - best > best - around.low;
    const double value = best + kGolden * ((upward ? around.high : around.low) - best);
    co_await Visit(value, lowest_.point);
    if (lowest_.value == best) {
      (upward ? around.high : around.low) = value;
    } else {
      (upward ? around.low : around.high) = best;
    }
  }
  co_return true;
}

Task<std::pair<Ending, Range>> Profile::FindInterval(Vector start,
                                                     const v1::ProfileInterval& task) {
  const Box open(probe_.likelihood());
  lowest_ = {task.centre().value(), kInfinity, std::move(start)};
  for (int searches = 1;; ++searches) {
    Ending minimum{};
    if (held_.fixed) {
      minimum = co_await At(lowest_.value, lowest_.point);
    } else {
      minimum = co_await Settle(probe_, open, lowest_.point, Purpose::kValues);
      lowest_.value = minimum.point[held_.position];
    }
    // The verdict would outlive its box.
    const bool converged = std::exchange(minimum.verdict, std::nullopt).has_value();
    if (!converged) co_return std::pair(std::move(minimum), Range{kNaN, kNaN});
    const Place centre = lowest_ = {lowest_.value, minimum.value, minimum.point};
    visited_ = {centre.value, centre.value};
    if (task.has_companion()) Tie(probe_.likelihood().parameters[task.companion()], centre.point);
    Range ends;
    ends.low = co_await FindEnd(centre, task.rise(), -task.step());
    ends.high = co_await FindEnd(centre, task.rise(), task.step());
    if (held_.fixed) {
      co_await Narrow({std::isfinite(ends.low) ? ends.low : visited_.low,
                       std::isfinite(ends.high) ? ends.high : visited_.high});
    }
    const bool settled = lowest_.objective > centre.objective - kLower * task.rise();
    if (settled || searches == kSearches) {
      co_return std::pair(std::move(minimum), settled ? ends : Range{kNaN, kNaN});
    }
  }
}

}  // namespace gradwire::fit
