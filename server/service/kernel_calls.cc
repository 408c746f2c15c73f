#include <set>
#include <utility>
#include <vector>

#include "gradwire/ir/listing.h"
#include "gradwire/ir/proto.h"
#include "gradwire/status_macros.h"
#include "server/backends/cuda/resources.h"
#include "server/service/calls.h"
#include "server/service/lookup.h"
#include "server/service/messages.h"

namespace gradwire::service {
namespace {

constexpr uint32_t kMostArchitecture = 999;
constexpr size_t kMostTextBytes = (1 << 20) - 64;

// At a line's end, which cannot split a UTF-8 character.
std::string Cut(std::string text) {
  if (text.size() <= kMostTextBytes) return text;
  text.resize(text.rfind('\n', kMostTextBytes) + 1);
  return text + "(cut here)\n";
}

void WriteGpuFunctions(const std::string& cubin, v1::ExplainResponse& response) {
  for (const backends::cuda::Resources& resources : backends::cuda::ResourcesOf(cubin)) {
    v1::GpuFunction& out = *response.add_gpu_functions();
    out.set_name(resources.function);
    out.set_registers(resources.registers);
    out.set_stack_bytes(resources.stack_bytes);
    out.set_shared_bytes(resources.shared_bytes);
    out.set_resident_threads(resources.resident_threads);
  }
}

}  // namespace

// A large kernel takes long to validate and hash, so that waits for a slot as its compile will.
absl::StatusOr<runtime::KnownKernel> AddKernel(const Call& call, const v1::Kernel& message) {
  constexpr int kMostQuickValues = 10'000;
  GW_RETURN_IF_ERROR(ir::CheckCounts(message, call.runtime.limits));
  runtime::KernelCache& kernels = call.runtime.kernels;
  runtime::Compilation compilation = kernels.StartCompiling(call.caller);
  if (message.values_size() > kMostQuickValues) {
    GW_RETURN_IF_ERROR(compilation.MakeRoom(message.values_size()));
  }
  GW_ASSIGN_OR_RETURN(ir::Kernel kernel, ir::FromProto(message, call.runtime.limits));
  return kernels.Add(call.caller, std::move(kernel));
}

absl::Status Handle(const Call& call, const v1::CompileRequest& request,
                    v1::CompileResponse& response) {
  GW_ASSIGN_OR_RETURN(const runtime::KnownKernel known, AddKernel(call, request.kernel()));

  std::vector<backends::Use> uses;
  std::set<std::pair<backends::Reduction, backends::Yield>> seen;
  for (const v1::Use& sent : request.uses()) {
    GW_ASSIGN_OR_RETURN(const backends::Use use, ReadUse(sent));
    if (seen.emplace(use.reduction, use.yield).second) uses.push_back(use);
  }
  if (request.keep_only() && !uses.empty()) {
    return absl::InvalidArgumentError("keep_only is set, but the request names uses to compile");
  }
  if (uses.empty() && !request.keep_only()) uses.emplace_back();
  response.set_cached(true);
  for (const backends::Use use : uses) {
    GW_ASSIGN_OR_RETURN(const auto prepared, call.runtime.kernels.Prepare(call.caller, known, use));
    if (!prepared.cached) response.set_cached(false);
  }
  response.set_kernel_id(known.id);
  *response.mutable_signature() = SignatureOf(*known.kernel);
  return absl::OkStatus();
}

absl::Status Handle(const Call& call, const v1::ExplainRequest& request,
                    v1::ExplainResponse& response) {
  Lookup lookup(call.runtime, call.caller);
  const runtime::KnownKernel known = lookup.Kernel(request.kernel_id());
  GW_RETURN_IF_ERROR(lookup.status());
  GW_ASSIGN_OR_RETURN(const backends::Use use, ReadUse(request.use()));
  runtime::KernelCache& kernels = call.runtime.kernels;
  if (request.gpu_architecture() > kMostArchitecture) {
    return absl::InvalidArgumentError(absl::StrCat(
        "gpu_architecture is ", request.gpu_architecture(), ", but must be like 90 for sm_90"));
  }
  const auto gpu = static_cast<int>(request.gpu_architecture());
  runtime::Compilation compilation = kernels.StartCompiling(call.caller);
  GW_ASSIGN_OR_RETURN(backends::Draft draft, kernels.Draft(compilation, known, use, gpu));
  if (draft.factorised && !draft.job) {
    // The only code is that which reduces the dataset.
    GW_ASSIGN_OR_RETURN(backends::Draft basis,
                        kernels.Draft(compilation, known, backends::kBasisUse, gpu));
    draft.job = std::move(basis.job);
  }
  if (gpu != 0 && draft.job) {
    bool on_disk = false;
    GW_ASSIGN_OR_RETURN(const std::string cubin, kernels.CodeFor(compilation, *draft.job, on_disk));
    WriteGpuFunctions(cubin, response);
  }
  response.set_listing(Cut(ir::Listing(*known.kernel, kMostTextBytes)));
  if (const runtime::Fallbacks& seen = known.FallbacksOf(use); seen.points > 0) {
    absl::StrAppend(&draft.plan, "so far, ", seen.as_written.load(), " of ", seen.points.load(),
                    " points were run again as written\n");
  }
  response.set_plan(Cut(std::move(draft.plan)));
  if (draft.job) response.set_source(Cut(std::move(draft.job->source)));
  return absl::OkStatus();
}

}  // namespace gradwire::service
