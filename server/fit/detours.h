// Ways on from points that are minima only because of how the parameters are written.

#pragma once

#include <optional>

#include "server/fit/verdict.h"

namespace gradwire::fit {

// A magnitude at its bound of 0 leaves its phase idle, and only seems to be pressed there: at the
// opposite phase its derivative has the other sign. This gives a point as low that is no minimum,
// if half a turn of some phases leads to one, and otherwise the same verdict.
Task<Verdict> TurnIdlePhases(Probe& probe, Verdict verdict);

// An angle that is pressed against a plain bound may go on from the same angle a turn away. The
// result is invalid if none can.
Task<Local> CrossPeriods(Probe& probe, const Verdict& verdict);

// Coefficients that have run off together, as those of 1 + a x + b x^2 can, may come back with the
// other sign. This gives the point on that side at which their size begins to matter, or an
// invalid one if they have not run off.
Task<Local> CrossInfinity(Probe& probe, const Verdict& verdict);

struct Plateau {
  Local lower;                        // Invalid if no point is.
  std::optional<uint32_t> parameter;  // One that is idle here, but not at other values.
};

// Tries each idle parameter at values of other sizes, across its bounds, and on the way back to
// `start`.
Task<Plateau> ExplorePlateau(Probe& probe, const Verdict& verdict, Vector start);

}  // namespace gradwire::fit
