#include "server/fit/hypothesis_test.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/fit/settle.h"

namespace gradwire::fit {
namespace {

constexpr double kLower = 1e-3;  // A fall that shows the best fit to have been a false one.

// How far parameter `k` alone must rise for the objective to, whatever its bound, or infinity.
Task<double> DistanceTo(Probe& probe, const Local& centre, size_t k, double rise) {
  constexpr int kTrials = 200;
  constexpr double kPrecision = 1e-4;
  double inner = 0, outer = kInfinity, distance = NaturalScale(centre.point[k]);
  for (int count = 0; count < kTrials && !(inner > (1 - kPrecision) * outer); ++count) {
    Vector point = centre.point;
    point[k] += distance;
    const Local there = co_await probe.At(std::move(point), Want::kGradient);
    (there.value - centre.value < rise ? inner : outer) = distance;
    distance = outer == kInfinity ? 4 * inner
               : inner == 0       ? outer / 4
                                  : std::midpoint(inner, outer);
  }
  co_return outer;
}

// With b events of background, a signal of z sqrt(b) + z^2 / 3 makes the objective rise by z^2 / 2.
Task<double> EffectiveEvents(Probe& probe, Vector truth, size_t k) {
  const Local centre = co_await probe.At(std::move(truth), Want::kGradient);
  if (!centre.valid()) co_return 0;
  const double one = co_await DistanceTo(probe, centre, k, 0.5);
  const double two = co_await DistanceTo(probe, centre, k, 2);
  co_return two < kInfinity ? std::pow(3 * (two / (2 * one) - 1), -2) : 0;
}

}  // namespace

Task<TestResult> TestHypotheses(Probe& probe, Vector start, const v1::HypothesisTest& test,
                                bool is_asimov) {
  const size_t k = probe.likelihood().parameters[test.parameter()].position;
  Box open(probe.likelihood());
  open.limits[k].low = test.null_value();
  start = open.Clipped(std::move(start));
  TestResult result;
  if (is_asimov) result.effective_events = co_await EffectiveEvents(probe, start, k);

  Ending best = co_await SettleHeld(probe, open, start);
  // A signal on no background is invalid at the null value.
  for (int count = 0; best.value == kInfinity && count < test.values_size(); ++count) {
    start[k] = test.values(count);
    best = co_await Settle(probe, open, start, Purpose::kValues);
  }
  Box held = open;
  Vector near = best.point, objectives;
  for (const double value : test.values()) {
    objectives.push_back(best.verdict ? best.value : kNaN);
    if (!best.verdict || (value != test.null_value() && value <= best.point[k])) continue;
    held.Hold(k, value);
    Ending there = co_await SettleHeld(probe, held, held.Clipped(near));
    objectives.back() = there.verdict || there.value == kInfinity ? there.value : kNaN;
    if (!there.verdict) continue;
    near = there.point;
    if (there.value < best.value - kLower)
      best = co_await Settle(probe, open, near, Purpose::kValues);
  }
  for (int count = 0; count < test.values_size(); ++count) {
    const double value = test.values(count), rise = objectives[count] - best.value;
    const bool below = value != test.null_value() && value <= best.point[k];
    result.rises.push_back(!best.verdict ? kNaN : below || rise < 0 ? 0 : rise);
  }
  if (best.verdict) result.undetermined = best.verdict->Undetermined();
  best.verdict.reset();
  result.best = std::move(best);
  co_return result;
}

}  // namespace gradwire::fit
