// Runs the scalar form directly, for what is computed too seldom to be worth compiling.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// One operation on words, for the opcodes from kNeg to kToInt.
uint64_t Fold(Opcode opcode, uint64_t a, uint64_t b, uint64_t c);

struct HostInputs {
  std::span<const double> tables, fixed, free, totals, products;
};

// Returns the outputs' words. The graph must have no compounds, and read nothing of events.
std::vector<double> RunOnHost(const Graph& graph, const HostInputs& inputs);

}  // namespace gradwire::compiler
