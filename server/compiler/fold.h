// What the operations of the scalar form compute.

#pragma once

#include <cstdint>

#include "server/compiler/graph.h"

namespace gradwire::compiler {

// One operation on words, for the opcodes from kNeg to kToInt.
uint64_t Fold(Opcode opcode, uint64_t a, uint64_t b, uint64_t c);

}  // namespace gradwire::compiler
