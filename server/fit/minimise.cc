#include "server/fit/minimise.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/fit/descent.h"
#include "server/fit/detours.h"

namespace gradwire::fit {
namespace {

constexpr int kDescents = 5, kPolishes = 6, kHalvings = 20;
constexpr double kRunaway = 1e3;   // In natural scales of the start.
constexpr double kCollapse = 0.2;  // Of the start.
constexpr size_t kFewParameters = 4;

// There is none on record if it was the sandwich's sums, or a bootstrap's tilt, that overflowed.
std::string MainFault(const Local& local) {
  return local.faults.empty() ? "a sum overflows" : local.faults[0].message;
}

class Search {
 public:
  Search(Probe& probe, const Box& box, Vector start)
      : probe_(probe), box_(box), start_(std::move(start)) {}

  Task<Ending> Run() {
    Local first = co_await probe_.At(start_, Want::kSurvey);
    if (first.valid()) {
      plan_ = {first.evidence->unit, first.evidence->hessian_cost};
    } else {
      // A second derivative alone may be invalid, as that of a^1.5 is at 0.
      first = co_await probe_.At(start_, Want::kFaults);
    }
    if (!first.valid()) {
      co_return Ending{v1::FIT_STATUS_INVALID, start_, kInfinity,
                       "the fit starts at an invalid point: " + MainFault(first)};
    }
    Ending ending = co_await Attempt(first);
    if (const std::vector<uint32_t> collapsed = Collapsed(ending); !collapsed.empty()) {
      Box held = box_;
      for (const uint32_t k : collapsed) held.Hold(k, start_[k]);
      Local nearer = co_await Descend(probe_, held, plan_, first);
      Ending released = co_await Attempt(std::move(nearer));
      if (IsBetter(released, ending)) ending = std::move(released);
    }
    if (MayBeAstray(ending)) {
      plan_.cautious = true;
      Ending cautious = co_await Attempt(std::move(first));
      if (IsBetter(cautious, ending)) ending = std::move(cautious);
    }
    ending = co_await TakeDetours(std::move(ending));
    ending.unit = plan_.unit;
    co_return ending;
  }

 private:
  bool IsBetter(const Ending& later, const Ending& earlier) const {
    if (!later.verdict || !earlier.verdict) return later.verdict.has_value();
    return later.value <
           earlier.value - kAsLow * ScaleOfChanges(probe_.likelihood(), *earlier.verdict);
  }

  Task<Ending> TakeDetours(Ending ending) {
    for (int count = 0; count < kDescents && ending.verdict; ++count) {
      Local from;
      if (!ending.verdict->on_bound().empty()) {
        from = co_await CrossPeriods(probe_, *ending.verdict);
      } else if (!ending.verdict->idle().empty()) {
        Plateau plateau = co_await ExplorePlateau(probe_, *ending.verdict, start_);
        ending.plateau = plateau.parameter;
        from = std::move(plateau.lower);
      }
      if (!from.valid() && ending.status == v1::FIT_STATUS_SINGULAR) {
        from = co_await CrossInfinity(probe_, *ending.verdict);
      }
      if (!from.valid()) break;
      Local examined = co_await probe_.At(from.point, Want::kVerdict);
      Ending next = co_await Attempt(std::move(examined.valid() ? examined : from));
      // A minimum just beyond a bound may be lower by very little.
      const bool refutes = ending.plateau || next.value < ending.value - plan_.unit;
      if (!(next.value < ending.value) || (!next.verdict && !refutes)) break;
      ending = std::move(next);
    }
    co_return ending;
  }

  // A flat direction is most often a symmetry of the model, which another attempt would meet too.
  // But one along a single parameter, or far out, or in a sum of squares, is often a plateau.
  bool MayBeAstray(const Ending& ending) const {
    if (ending.status != v1::FIT_STATUS_SINGULAR) {
      return ending.status == v1::FIT_STATUS_UNCONVERGED || ending.status == v1::FIT_STATUS_INVALID;
    }
    return HasRunOff(ending.point) ||
           (!ending.verdict->idle().empty() && ending.verdict->on_bound().empty()) ||
           std::ranges::any_of(probe_.likelihood().parts, &Part::is_least_squares);
  }

  Task<Ending> Attempt(Local here) {
    for (int descents = 1;; ++descents) {
      probe_.obstacle().clear();
      here = co_await Descend(probe_, box_, plan_, std::move(here));
      const Vector obstacle = probe_.obstacle();
      if (!here.evidence) co_return co_await WithInvalidHessian(std::move(here));
      if (here.evidence->spike) co_return InSpike(here);

      Verdict verdict = co_await Verdict::Of(probe_, box_, std::move(here));
      verdict = co_await Polish(std::move(verdict));
      if (verdict.is_minimum() && !verdict.on_bound().empty()) {
        verdict = co_await TurnIdlePhases(probe_, std::move(verdict));
        here = verdict.local();
        if (!verdict.is_minimum() && descents < kDescents) continue;
      }
      if (verdict.evidence().spike) co_return InSpike(verdict.local());
      if (verdict.is_minimum()) co_return AtMinimum(std::move(verdict));

      here = {};
      if (descents < kDescents) here = co_await Escape(verdict);
      if (here.valid()) continue;
      std::string note = co_await WhyStuck(verdict, obstacle);
      co_return Ending{v1::FIT_STATUS_UNCONVERGED, verdict.local().point, verdict.local().value,
                       std::move(note)};
    }
  }

  Ending AtMinimum(Verdict verdict) const {
    Ending ending{v1::FIT_STATUS_MINIMUM, verdict.local().point, verdict.local().value};
    if (!verdict.Undetermined().empty()) {
      ending.status = v1::FIT_STATUS_SINGULAR;
      if (HasRunOff(ending.point)) ending.note = kRanOff;
    }
    ending.verdict = std::move(verdict);
    return ending;
  }

  Task<Ending> WithInvalidHessian(Local here) {
    const Local there = co_await probe_.At(here.point, Want::kHessianFaults);
    co_return Ending{v1::FIT_STATUS_INVALID, std::move(here.point), here.value,
                     "the fit ended where the Hessian is invalid: " + MainFault(there)};
  }

  // Newton's steps, which go on where the values differ only by rounding.
  Task<Verdict> Polish(Verdict verdict) {
    for (int count = 0; count < kPolishes && verdict.needs_polish(); ++count) {
      Local next = co_await probe_.At(verdict.Downhill(1, /*side=*/0), Want::kVerdict);
      const double value = verdict.local().value;
      if (!next.valid() ||
          next.value > value + 1e-9 * next.evidence->unit + 1e-11 * std::abs(value)) {
        break;
      }
      Verdict polished = co_await Verdict::Of(probe_, box_, std::move(next));
      if (!(polished.gradient_length() < verdict.gradient_length())) break;
      const bool at_rounding = polished.gradient_length() > 0.5 * verdict.gradient_length();
      verdict = std::move(polished);
      if (at_rounding && verdict.is_minimum()) break;
    }
    co_return verdict;
  }

  // A lower point, or an invalid one. A descent finds none from exactly on a saddle.
  Task<Local> Escape(const Verdict& verdict) {
    // Both sides of a saddle lead down, and a bound may block one.
    const int sides = verdict.is_saddle() ? 2 : 1;
    for (int count = 0; count < sides * kHalvings; ++count) {
      Vector point = verdict.Downhill(std::ldexp(1, -(count / sides)), count % sides == 0 ? 1 : -1);
      Local trial = co_await probe_.At(std::move(point), Want::kGradient);
      if (!(trial.value < verdict.local().value)) continue;
      Local examined = co_await probe_.At(trial.point, Want::kVerdict);
      co_return std::move(examined.valid() ? examined : trial);
    }
    co_return Local();
  }

  Task<std::string> WhyStuck(const Verdict& verdict, Vector obstacle) {
    if (!obstacle.empty()) {
      const Local there = co_await probe_.At(std::move(obstacle), Want::kFaults);
      if (!there.faults.empty()) {
        co_return kAgainstInvalidPoints + there.faults[0].message;
      }
    }
    if (HasRunOff(verdict.local().point)) co_return kRanOff;
    if (verdict.is_saddle()) co_return "the fit ended where the Hessian is not positive definite";
    co_return absl::StrFormat("the estimated distance to the minimum is still %.3g",
                              verdict.distance());
  }

  // The parameters that have shrunk as the width of a peak does, when one long step leaves it
  // inside a bin or two. It is then undetermined, or on a bound that was meant to keep it from 0.
  // The cure is to hold it at its start until the others have found their places.
  std::vector<uint32_t> Collapsed(const Ending& ending) const {
    if (!ending.verdict) return {};
    std::vector<uint32_t> found = ending.verdict->Undetermined();
    if (found.size() > kFewParameters) found.clear();
    for (const uint32_t k : ending.verdict->on_bound()) {
      if (ending.point[k] != 0) found.push_back(k);
    }
    std::erase_if(found, [&](uint32_t k) {
      return !(std::abs(ending.point[k]) < kCollapse * std::abs(start_[k]));
    });
    return found;
  }

  bool HasRunOff(const Vector& end) const {
    for (size_t k = 0; k < end.size(); ++k) {
      if (std::abs(end[k]) > kRunaway * NaturalScale(start_[k])) return true;
    }
    return false;
  }

  static constexpr const char* kRanOff =
      "parameters ran off toward infinity, as couplings do if the reference wave is near 0";

  Probe& probe_;
  const Box& box_;
  const Vector start_;
  DescentPlan plan_;
};

}  // namespace

Ending InSpike(const Local& local) {
  return {v1::FIT_STATUS_SPIKE,
          local.point,
          local.value,
          "the fit ran into a spike: the intensity is near 0 for an event of negative weight",
          std::nullopt,
          local.evidence->spike};
}

Task<Ending> Minimise(Probe& probe, const Box& box, Vector start) {
  Search search(probe, box, std::move(start));
  Ending ending = co_await search.Run();
  co_return ending;
}

}  // namespace gradwire::fit
