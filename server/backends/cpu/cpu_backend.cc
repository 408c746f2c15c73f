#include "server/backends/cpu/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/backends/cpu/cpu_program.h"
#include "server/backends/cpu/emit_llvm.h"
#include "server/backends/cpu/imports.h"
#include "server/backends/host.h"
#include "server/compiler/pipeline.h"

namespace gradwire::backends {
namespace {

// How many vectors a summing loop runs side by side. A short loop, or one that is mostly exp and
// log, is a few chains of results that wait for each other. A long one has enough to overlap, and
// too few registers to spare.
int VectorsAtOnce(const compiler::Graph& body) {
  const size_t calls =
      std::ranges::count_if(body.nodes, compiler::IsLibraryCall, &compiler::Node::opcode);
  if (body.size() < std::min<size_t>(100 + 25 * calls, 1000)) return 4;
  return body.size() < 200 ? 2 : 1;
}

class CpuBackend : public Backend {
 public:
  CpuBackend(cpu::HostTarget target, cpu::Widths widths, cpu::Symbols imports, int threads)
      : Backend(threads),
        target_(std::move(target)),
        widths_(widths),
        imports_(std::move(imports)),
        pool_(threads) {}

  std::string name() const override { return "cpu"; }
  Device device() const override { return {ProcessorName(), target_.processor, pool_.threads()}; }
  bool stores_weights() const override { return false; }

  absl::StatusOr<Draft> Generate(std::shared_ptr<const ir::Kernel> kernel, Use use) const override {
    const auto plan = std::make_shared<const compiler::Plan>(compiler::Lower(*kernel, use));
    Draft draft = StartDraft(*kernel, use, plan);
    if (draft.load) return draft;

    const bool sums = use.is_sum() && !use.gives_products();
    const int vectors = sums ? VectorsAtOnce(plan->per_event.body) : 1;
    cpu::Widths widths = widths_;
    widths.lanes = std::min<int>(vectors * widths.lanes, kPlanePadding);
    Source source = cpu::EmitLlvm(*plan, use, widths);
    const cpu::CodeShape shape{widths.lanes, source.scratch_words};
    draft.job = cpu::LlvmJob(target_, std::move(source.text), /*keep_order=*/vectors == 4);
    draft.load =
        [=, this](const std::string& object) -> absl::StatusOr<std::shared_ptr<const Program>> {
      GW_ASSIGN_OR_RETURN(cpu::LoadedCode code, cpu::LoadedCode::Load(object, imports_));
      return cpu::MakeCpuProgram(plan, use, std::move(code), shape, pool_);
    };
    return draft;
  }

  std::optional<uint64_t> shared_pass_rows() const override { return 8 << 20; }
  absl::Status SumInOnePass(std::span<PassPart> parts,
                            const Cancellation& cancellation) const override {
    return cpu::SumInOnePass(parts, pool_, cancellation);
  }

  int host_threads() const override { return pool_.threads(); }
  absl::Status ForEach(int64_t count, const Cancellation& cancellation, Task task) const override {
    return pool_.ForEach(count, /*alone=*/false, cancellation, task);
  }

 private:
  const cpu::HostTarget target_;
  const cpu::Widths widths_;
  const cpu::Symbols imports_;
  mutable cpu::ThreadPool pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options) {
  cpu::HostTarget target = cpu::DetectHost();
  const int native = cpu::NativeLanes(target);
  const int lanes = options.lanes > 0 ? options.lanes : native;
  const cpu::Widths widths{lanes, std::min(lanes, native)};
  GW_ASSIGN_OR_RETURN(cpu::Symbols imports, cpu::FindImports(widths.call_lanes));
  return std::make_unique<CpuBackend>(std::move(target), widths, std::move(imports),
                                      options.threads > 0 ? options.threads : AllowedCores());
}

}  // namespace gradwire::backends
