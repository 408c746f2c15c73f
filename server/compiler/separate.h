// Rewrites functions of events and parameters together as sums of products of the two.
//
// There are two ways. A value may depend on the events only through a few cases, as a phase that
// flips with the charge does. Any function of it is then a choice among functions of parameters.
// And an angle may be a sum of such a value and one that reads only events, in any order and under
// any constant factor. Its sine and cosine then follow from those of the two parts.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

// Returns a value for each of `roots`: itself, or one to be trusted as linear_forms.h says.
std::vector<NodeId> Separate(Simplifier& graph, std::span<const NodeId> roots);

}  // namespace gradwire::compiler
