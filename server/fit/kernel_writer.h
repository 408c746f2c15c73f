// Writes the kernels that a fit makes for itself out of a likelihood's own.

#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/ir/builder.h"

namespace gradwire::fit {

// After a failure the ids that it gives mean nothing, and Finish reports the failure.
class KernelWriter {
 public:
  explicit KernelWriter(const ir::Limits& limits) : builder_(limits) {}

  ir::ValueId Push(ir::Op op, std::vector<ir::ValueId> operands, ir::Attribute attribute = {});
  ir::ValueId Real(double value) { return Push(ir::Op::kRealConstant, {}, value); }
  // A new one.
  ir::ValueId Parameter(bool fixed);
  // New ones, with the same order and flags as the kernel's.
  std::vector<ir::ValueId> ParametersOf(const ir::Kernel& kernel);
  // Kernels share the inputs that have the same name.
  ir::ValueId Input(const ir::Input& input);

  // Copies a kernel's values, with these in place of its parameters, and returns its root.
  ir::ValueId Copy(const ir::Kernel& kernel, std::span<const ir::ValueId> parameters);

  // The same, but returns the copy of each value.
  std::vector<ir::ValueId> CopyAll(const ir::Kernel& kernel,
                                   std::span<const ir::ValueId> parameters);

  // Makes a cache kernel of these, and the root that Finish is given is then of no account.
  void AddOutput(ir::ValueId value);

  absl::StatusOr<ir::Kernel> Finish(ir::ValueId root) const;

 private:
  ir::ValueId Leaf(ir::Op op, const absl::StatusOr<ir::Index>& index);

  ir::Builder builder_;
  absl::Status failure_;
  size_t parameter_count_ = 0;
  std::vector<ir::Output> outputs_;
  std::map<std::string, ir::ValueId> inputs_;  // By name and kind.
};

}  // namespace gradwire::fit
