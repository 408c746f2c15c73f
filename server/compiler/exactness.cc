#include "server/compiler/exactness.h"

namespace gradwire::compiler {

bool Jumps(const ir::Value& value) {
  const ir::OpInfo& info = ir::Info(value.op);
  return info.Has(ir::kDiscontinuous) || (info.Has(ir::kBranchCut) && value.kind.is_complex());
}

std::vector<bool> FindExactValues(const ir::Kernel& kernel) {
  std::vector<bool> exact(kernel.values().size(), kernel.form() == ir::Form::kCache);
  std::vector<bool> read(exact.size());
  for (const ir::Output& output : kernel.outputs()) read[output.value] = true;
  for (const ir::ValueId id : kernel.given_derivatives()) read[id] = true;
  for (ir::ValueId id = exact.size(); id-- > 0;) {
    if (!read[id]) continue;
    const ir::Value& value = kernel.values()[id];
    for (const ir::ValueId operand : value.operands) read[operand] = true;
    if (exact[id] || Jumps(value)) {
      for (const ir::ValueId operand : value.operands) exact[operand] = true;
    }
  }
  return exact;
}

}  // namespace gradwire::compiler
