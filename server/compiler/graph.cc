#include "server/compiler/graph.h"

#include <iterator>

namespace gradwire::compiler {

const char* Name(Opcode opcode) {
  // clang-format off
  static constexpr const char* kNames[] = {
      "constant", "column", "weight", "free", "fixed", "product", "stored", "uniform", "total",
      "neg", "add", "sub", "mul", "div", "mul_add", "abs", "copysign", "sqrt", "floor",
      "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "asin", "acos", "log1p",
      "expm1", "erf", "erfc", "lgamma", "pow", "atan2",
      "equal", "less", "less_equal", "int_equal", "int_less", "and", "or", "not", "select",
      "int_add", "int_sub", "int_mul", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right",
      "count_ones", "reverse_bits", "leading_zeros", "trailing_zeros", "to_real", "to_int",
      "lookup", "sum", "result", "hold", "gram_times",
      "complex_reciprocal", "complex_divide", "complex_abs", "complex_sqrt", "complex_log",
      "complex_tanh", "complex_pow", "solve", "solve_adjoint",
      "Factor", "Substitute", "SubstituteAdjoint",
  };
  // clang-format on
  static_assert(std::size(kNames) == static_cast<size_t>(Opcode::kSubstituteAdjoint) + 1);
  return kNames[static_cast<size_t>(opcode)];
}

std::vector<Opcode> LibraryCalls() {
  std::vector<Opcode> calls;
  for (auto k = static_cast<uint8_t>(Opcode::kExp); IsLibraryCall(Opcode{k}); ++k) {
    calls.push_back(Opcode{k});
  }
  return calls;
}

size_t WorkWords(const Node& routine) {
  return routine.operands.size() + (routine.opcode == Opcode::kFactor ? routine.literal : 0);
}

std::vector<uint32_t> CountUses(const Graph& graph, std::span<const NodeId> outputs) {
  std::vector<uint32_t> uses(graph.size());
  for (const NodeId output : outputs) ++uses[output];
  for (NodeId id = graph.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  return uses;
}

}  // namespace gradwire::compiler
