// Fuzzes validation, and the compiler's passes through to LLVM IR and CUDA C++.

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>

#include <algorithm>
#include <string>
#include <vector>

#include "gradwire/ir/ids.h"
#include "gradwire/ir/listing.h"
#include "gradwire/ir/proto.h"
#include "gradwire/v1/kernel.pb.h"
#include "server/backends/cpu/emit_llvm.h"
#include "server/backends/cuda/emit_cuda.h"
#include "server/compiler/explain.h"
#include "server/compiler/pipeline.h"
#include "tests/fuzz/damage.h"
#include "tests/fuzz/make_kernel.h"

namespace gradwire::fuzz {
namespace {

using compiler::Reduction;
using compiler::Use;
using compiler::Yield;

// Room for a loop that is cut into pieces, and for a solve that is not unrolled.
constexpr ir::Limits kLimits{.values = 2000, .operations = 6000, .matrix_side = 12};

// One of those that the runtime allows for this kernel.
Use ChooseUse(Choices& choices, const ir::Kernel& kernel) {
  if (kernel.form() == ir::Form::kCache) return {};
  if (choices.OneIn(5)) {
    return {Reduction::kNone, choices.OneIn(3) ? Yield::kValue : Yield::kGradient};
  }
  std::vector<Yield> yields = {Yield::kGradient, Yield::kValue};
  if (kernel.form() == ir::Form::kScalar) yields.push_back(Yield::kHessianProduct);
  if (kernel.derivative_kind().is_real()) yields.push_back(Yield::kMoments);
  const bool has_logarithm =
      kernel.KindOf(kernel.root()).is_real() && kernel.component() == ir::Component::kReal;
  return {has_logarithm && choices.OneIn(3) ? Reduction::kSumOfLogs : Reduction::kSum,
          choices.Among(yields), choices.OneIn(6)};
}

void RequireValidLlvm(const std::string& text) {
  LLVMContextRef context = LLVMContextCreate();
  LLVMMemoryBufferRef buffer =
      LLVMCreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), "kernel");
  LLVMModuleRef module = nullptr;
  char* message = nullptr;
  const bool valid = LLVMParseIRInContext(context, buffer, &module, &message) == 0 &&
                     LLVMVerifyModule(module, LLVMReturnStatusAction, &message) == 0;
  Require(valid, "LLVM accepts the text", valid ? "" : message);
  LLVMDisposeMessage(message);
  LLVMContextDispose(context);
}

// Runs what the host computes before and after the loops, on arrays of just the promised sizes.
void RunHostParts(Choices& choices, const ir::Kernel& kernel, Use use, const compiler::Plan& plan) {
  const auto reals = [&](size_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = choices.Real();
    return values;
  };
  // Centres follow the fixed parameters, in a basis and after a factorised sum.
  const std::vector<double> with_centres = reals(kernel.fixed_count() + plan.centre_count);
  const auto fixed =
      std::span(with_centres)
          .first(use.yield == Yield::kBasis ? with_centres.size() : kernel.fixed_count());
  const bool directed = use.order() == 2 && !plan.whole_hessian;
  const std::vector<double> free = reals(directed ? 2 * kernel.free_count() : kernel.free_count());
  compiler::Uniforms(plan, plan.per_dataset, fixed, {});
  compiler::Uniforms(plan, plan.per_event, fixed, free);
  if (use.gives_products()) return;

  size_t parts = plan.per_event.body.outputs.size();
  if (use.is_sum()) {
    const std::vector<double> totals = reals(plan.total_count());
    const std::vector<double> products = reals(compiler::Words(plan.blocks));
    const std::vector<double> words =
        plan.after_sum_tape.Run({plan.tables, with_centres, free, totals, products});
    parts = words.size();
    if (plan.whole_hessian) {
      const std::span uniforms = std::span(words).subspan(plan.head_parts);
      parts = plan.head_parts +
              plan.per_row_tape.Run({plan.tables, {}, free, totals, products, uniforms}).size();
    }
  }
  Require(parts == compiler::ResultParts(kernel, use), "a result has the size that use.h gives");
}

void Compile(Choices& choices, const ir::Kernel& kernel, Use use) {
  const compiler::Plan plan = compiler::Lower(kernel, use);
  Require(!compiler::Describe(kernel, use, plan).empty(), "a plan can be described");
  RunHostParts(choices, kernel, use, plan);
  if (plan.factorised()) Compile(choices, kernel, backends::kBasisUse);
  if (plan.per_event.body.outputs.empty()) return;

  const int lanes = 2 << choices.Below(4);
  const backends::cpu::Widths widths{lanes, std::min(lanes, 2 << choices.Below(3))};
  const std::string llvm = backends::cpu::EmitLlvm(plan, use, widths).text;
  const std::string cuda = backends::cuda::EmitCuda(plan, use).text;
  RequireValidLlvm(llvm);
  Require(llvm.find(kNameMark) == std::string::npos && cuda.find(kNameMark) == std::string::npos,
          "no name that a client chose reaches the code");
}

void Run(Choices choices) {
  // The kernel takes as many choices as there are, so the later steps have theirs set aside.
  const std::string reserved = choices.Bytes(96);
  Choices later(reinterpret_cast<const uint8_t*>(reserved.data()), reserved.size());
  const std::optional<ir::Kernel> made = MakeKernel(choices, 48, kLimits);
  if (!made) return;
  v1::Kernel message = ir::ToProto(*made);
  const bool damaged = later.OneIn(4);
  if (damaged) Damage(later, message);

  const absl::StatusOr<ir::Kernel> kernel = ir::FromProto(message, kLimits);
  if (!damaged) {
    Require(kernel.ok() && ir::KernelId(*kernel) == ir::KernelId(*made),
            "a kernel keeps its id across the wire", kernel.status().ToString());
  }
  if (!kernel.ok()) {
    Require(ir::DiagnosticOf(kernel.status()).has_value(), "a refusal has a diagnostic",
            kernel.status().ToString());
    return;
  }
  Require(!ir::Listing(*kernel).empty(), "a kernel can be listed");
  Compile(later, *kernel, ChooseUse(later, *kernel));
}

}  // namespace
}  // namespace gradwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradwire::fuzz::Run({data, size});
  return 0;
}
