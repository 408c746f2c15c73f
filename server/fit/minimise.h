// Finds one minimum: it descends, has the end judged, and goes on from one that will not do.

#pragma once

#include <optional>
#include <string>

#include "server/fit/box.h"
#include "server/fit/probe.h"
#include "server/fit/task.h"
#include "server/fit/verdict.h"

namespace gradwire::fit {

// How a note begins if an invalid point was in the way.
inline constexpr char kAgainstInvalidPoints[] = "the fit ended against invalid points, where ";

struct Ending {
  v1::FitStatus status;
  Vector point;
  double value;
  std::string note;
  std::optional<Verdict> verdict;  // If it converged.
  std::optional<Spike> spike;
  double unit = 1;                  // As in Evidence.
  std::optional<uint32_t> plateau;  // As in Plateau.
  bool from_values = false;         // Whether the verdict's Hessian is.
};

// `local` must have a spike among its evidence.
Ending InSpike(const Local& local);

// `start` must be within the box, to which the ending keeps a reference.
Task<Ending> Minimise(Probe& probe, const Box& box, Vector start);

}  // namespace gradwire::fit
