#include "server/fit/detours.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace gradwire::fit {
namespace {

constexpr double kTurn = 2 * std::numbers::pi, kTurnInDegrees = 360, kTurnOverPi = 2;
constexpr double kRoundedPi = 0.01;  // Bounds are often written as 3.14.

// The same angle as `value`, which is on a bound, as far from that bound as the limits allow.
std::optional<double> SameAngle(Range limits, double value) {
  const double inward = value - limits.low < limits.high - value ? 1 : -1;
  double turn = limits.width() == kTurnOverPi ? kTurnOverPi : kTurn;
  if (std::abs(std::remainder(limits.width(), kTurnInDegrees)) < kRoundedPi * limits.width() &&
      limits.width() > kTurnInDegrees / 2) {
    turn = kTurnInDegrees;
  }
  if (limits.width() < (1 - kRoundedPi) * turn || !std::isfinite(limits.width()))
    return std::nullopt;
  return std::clamp(value + inward * turn, limits.low, limits.high);
}

}  // namespace

Task<Verdict> TurnIdlePhases(Probe& probe, Verdict verdict) {
  const Box& box = verdict.box();
  const Local& local = verdict.local();
  Vector point = local.point;
  size_t pressed = verdict.on_bound().size();
  const std::vector<uint32_t> undetermined = verdict.Undetermined();
  for (const uint32_t k : undetermined) {
    const Vector before = point;
    double least_push = kInfinity;
    size_t most_pressed = pressed - 1;
    // Its bounds may be a period, or a wider range in any usual unit.
    const double half = probe.likelihood().Free(k).bounds.width() / 2;
    const std::array turns = {half, kTurn / 2, kTurnInDegrees / 2, kTurnOverPi / 2, 0.5};
    for (size_t t = 0; t < 2 * turns.size() && pressed > 0; ++t) {
      Vector turned = before;
      turned[k] += t % 2 == 0 ? turns[t / 2] : -turns[t / 2];
      if (!box.limits[k].Contains(turned[k])) continue;
      const Local trial = co_await probe.At(std::move(turned), Want::kGradient);
      if (!(std::abs(trial.value - local.value) < kAsLow * verdict.evidence().unit)) continue;
      size_t still = 0;
      double push = 0;
      for (const uint32_t held : verdict.on_bound()) {
        push += trial.gradient[held] / local.gradient[held];
        if (trial.gradient[held] * local.gradient[held] > 0) ++still;
      }
      if (still > most_pressed || !(push < least_push)) continue;
      point = trial.point;
      most_pressed = still;
      least_push = push;
    }
    if (point != before) pressed = most_pressed;
  }
  if (pressed == verdict.on_bound().size()) co_return verdict;
  Local there = co_await probe.At(std::move(point), Want::kVerdict);
  if (!there.valid() || there.evidence->spike) co_return verdict;
  Verdict turned = co_await Verdict::Of(probe, box, std::move(there));
  co_return std::move(turned.is_minimum() ? verdict : turned);
}

Task<Local> CrossPeriods(Probe& probe, const Verdict& verdict) {
  const Local& local = verdict.local();
  Local crossed;
  for (const uint32_t k : verdict.on_bound()) {
    const std::optional<double> angle = SameAngle(verdict.box().limits[k], local.point[k]);
    if (!angle) continue;
    Vector point = crossed.valid() ? crossed.point : local.point;
    point[k] = *angle;
    Local trial = co_await probe.At(std::move(point), Want::kGradient);
    if (!trial.valid()) continue;
    const bool alike = std::abs(trial.gradient[k] / local.gradient[k] - 1) < 0.5;
    if (alike && trial.value < local.value + kAsLow * verdict.evidence().unit)
      crossed = std::move(trial);
  }
  co_return crossed;
}

Task<Local> CrossInfinity(Probe& probe, const Verdict& verdict) {
  constexpr int kMostHalvings = 40;
  const Local& local = verdict.local();
  const double unit = ScaleOfChanges(probe.likelihood(), verdict);
  const std::vector<uint32_t> undetermined = verdict.Undetermined();
  const auto scaled = [&](double factor) {
    Vector point = local.point;
    for (const uint32_t k : undetermined) point[k] *= factor;
    return verdict.box().Clipped(std::move(point));
  };
  // Most flat directions are no change of scale, or one that never matters.
  const Local doubled = co_await probe.At(scaled(2), Want::kGradient);
  if (!(std::abs(doubled.value - local.value) < kAsLow * unit)) co_return Local();
  const Local least = co_await probe.At(scaled(std::ldexp(1, -kMostHalvings)), Want::kGradient);
  if (std::abs(least.value - local.value) < kAsLow * unit) co_return Local();
  for (int halvings = 0; halvings < kMostHalvings; ++halvings) {
    Local trial = co_await probe.At(scaled(-std::ldexp(1, -halvings)), Want::kGradient);
    if (!trial.valid() || std::abs(trial.value - local.value) > unit) co_return trial;
  }
  co_return Local();
}

Task<Plateau> ExplorePlateau(Probe& probe, const Verdict& verdict, Vector start) {
  constexpr int kHalvings = 24, kDoublings = 3, kPieces = 32;
  constexpr size_t kMostParameters = 16;
  const Local& local = verdict.local();
  const double unit = ScaleOfChanges(probe.likelihood(), verdict);
  Plateau plateau;
  const std::vector<uint32_t>& idle = verdict.idle();
  for (size_t a = 0; a < std::min(idle.size(), kMostParameters); ++a) {
    const uint32_t k = idle[a];
    Vector values = {start[k], 0.5 * (start[k] + local.point[k]), -local.point[k]};
    for (int power = -kHalvings; power <= kDoublings; ++power) {
      values.push_back(std::ldexp(local.point[k], power));
    }
    const Range limits = verdict.box().limits[k];
    for (int piece = 0; piece < kPieces && std::isfinite(limits.width()); ++piece) {
      values.push_back(limits.low + limits.width() * (piece + 0.5) / kPieces);
    }
    for (const double value : values) {
      Vector point = local.point;
      point[k] = value;
      if (value == local.point[k] || !limits.Contains(value)) continue;
      Local trial = co_await probe.At(std::move(point), Want::kGradient);
      if (trial.valid() && std::abs(trial.value - local.value) > unit) plateau.parameter = k;
      if (trial.value < std::min(plateau.lower.value, local.value - kAsLow * unit)) {
        plateau.lower = std::move(trial);
      }
    }
  }
  co_return plateau;
}

}  // namespace gradwire::fit
