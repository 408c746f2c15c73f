#include "server/fit/settle.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/fit/by_values.h"
#include "server/fit/scrutiny.h"

namespace gradwire::fit {
namespace {

constexpr int kRestarts = 6;
constexpr double kNearABound = 1e-6;  // Of a natural scale.

// A likelihood with steps is no parabola on any scale, so no error describes it.
Ending OnStep(const Likelihood& likelihood, Ending ending, uint32_t parameter) {
  // The edge of what is valid is a step too, and the events beyond it say where it is.
  const bool at_edge = ending.note.starts_with(kAgainstInvalidPoints);
  return {v1::FIT_STATUS_UNCONVERGED, std::move(ending.point), ending.value,
          absl::StrCat(at_edge ? ending.note + "; " : "", likelihood.Free(parameter).Quoted(),
                       " moves a step in the likelihood, which no derivative sees and no error "
                       "describes; fix it and scan it, or smooth the step, as with erf")};
}

}  // namespace

Task<Ending> Settle(Probe& probe, const Box& box, Vector start, Purpose purpose) {
  Ending ending = co_await Minimise(probe, box, std::move(start));
  Scrutiny scrutiny(probe, box, ending.unit);
  for (int restarts = 0; ending.value < kInfinity && !ending.spike; ++restarts) {
    Finding finding;
    if (ending.verdict) {
      finding = co_await scrutiny.OfMinimum(*ending.verdict, purpose == Purpose::kErrors);
    } else {
      finding = co_await scrutiny.OfStuck(ending.point);
    }
    if (finding.is_sound()) break;
    if (finding.step) co_return OnStep(probe.likelihood(), std::move(ending), *finding.step);
    if (!finding.misleads && restarts < kRestarts) {
      ending = co_await Minimise(probe, box, std::move(finding.lower.point));
      continue;
    }
    const Vector& from = finding.lower.valid() ? finding.lower.point : ending.point;
    Ending by_values = co_await MinimiseByValues(probe, box, from, ending.unit);
    finding = co_await scrutiny.OfStuck(by_values.point);
    if (finding.step) co_return OnStep(probe.likelihood(), std::move(by_values), *finding.step);
    // Where neither way finds a minimum, the first has the more useful reason.
    if (!by_values.verdict && !ending.verdict) break;
    if (by_values.verdict && by_values.verdict->evidence().spike) {
      co_return InSpike(by_values.verdict->local());
    }
    co_return by_values;
  }
  co_return ending;
}

Task<Ending> SettleHeld(Probe& probe, const Box& box, Vector start) {
  Vector inward = start, declared = start;
  for (size_t k = 0; k < start.size(); ++k) {
    const Range limits = box.limits[k];
    const double step = std::min(NaturalScale(start[k]), limits.width() / 2);
    const double near = kNearABound * step;
    if (start[k] - limits.low <= near) inward[k] += step;
    if (limits.high - start[k] <= near) inward[k] -= step;
    declared[k] = probe.likelihood().Free(k).value;
  }
  const std::vector<Vector> others = {box.Clipped(std::move(inward)),
                                      box.Clipped(std::move(declared))};
  Ending ending = co_await Settle(probe, box, start, Purpose::kValues);
  for (const Vector& other : others) {
    if (ending.value < kInfinity || other == start) continue;
    Ending again = co_await Settle(probe, box, other, Purpose::kValues);
    if (again.value < kInfinity) ending = std::move(again);
  }
  co_return ending;
}

}  // namespace gradwire::fit
