// Likelihoods that hold no dataset, for results to keep.
//
// A study keeps thousands of results, and a server has room for few of their datasets.

#pragma once

#include "gradwire/likelihood.h"

namespace gradwire::internal {

// The same likelihood over loose shards: see Shard::Loose. Likelihood::Held undoes it.
Likelihood Loose(const Likelihood& likelihood);

}  // namespace gradwire::internal
