// Events that a call makes for itself, as a dataset that its sums can read.

#pragma once

#include "server/fit/sums.h"

namespace gradwire::fit {

// Makes them the one shard of `dataset`, under an id that no other events ever have. What the
// server stores of them goes when they do.
void Install(Sums& sums, runtime::Dataset events, Dataset& dataset);

}  // namespace gradwire::fit
