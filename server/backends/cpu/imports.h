// What generated code calls: vector maths functions, and the loops of compiler/lu.h.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/backends/cpu/linker.h"
#include "server/backends/cpu/llvm.h"
#include "server/compiler/graph.h"

namespace gradwire::backends::cpu {

// The reals in one of the host's vector registers.
int NativeLanes(const HostTarget& target);

// How a library call is made.
enum class Maths {
  // A lane at a time, as on the host: gw_fold(opcode, a, b).
  kHost,
  kPrecise,  // Vectors, within 1.5 ulp.
  kQuick,    // Vectors, within 3.5 ulp.
};

Maths MathsFor(const compiler::Node& call);

// For a routine, or a library call on vectors.
std::string ImportName(compiler::Opcode opcode, Maths maths = Maths::kPrecise);

// Functions take vectors of `lanes` reals. Routines take (size, work array, lanes).
absl::StatusOr<Symbols> FindImports(int lanes);

}  // namespace gradwire::backends::cpu
