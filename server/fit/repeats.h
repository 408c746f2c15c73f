// Finds information that a likelihood counts twice, which would shrink its errors.

#pragma once

#include <span>

#include "server/fit/likelihood.h"

namespace gradwire::fit {

struct SketchedPart {
  uint32_t part;
  uint32_t group;  // Equal for parts that read the same columns.
  const v1::Survey* survey;
};

// Fails if two parts have a parameter in common, and read the same columns of the same events.
absl::Status CheckForRepeatedEvents(const Likelihood& likelihood,
                                    std::span<const SketchedPart> parts);

// Fails if the parts with no data add the same squared pull, or the same Poisson term, twice.
absl::Status CheckForRepeatedConstraints(const Likelihood& likelihood);

}  // namespace gradwire::fit
