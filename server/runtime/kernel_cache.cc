#include "server/runtime/kernel_cache.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gradwire/ir/ids.h"
#include "gradwire/status_macros.h"
#include "server/backends/cuda/cuda_backend.h"
#include "server/backends/host.h"
#include "server/runtime/log.h"

namespace gradwire::runtime {
namespace {

using backends::Reduction;
using backends::Use;

// Loaded code takes whole pages and the loader's records, however short it is.
constexpr uint64_t kProgramOverheadBytes = 256 << 10;

absl::Status CheckUse(const ir::Kernel& kernel, Use use) {
  if (kernel.form() == ir::Form::kCache) {
    if (use.is_sum()) return absl::InvalidArgumentError("a cache kernel cannot be summed");
    if (use.order() > 0) return absl::InvalidArgumentError("a cache kernel has no gradient");
  } else if (use.order() == 2 && kernel.form() == ir::Form::kGradient) {
    return absl::InvalidArgumentError(
        "a gradient kernel has no Hessian: send the root alone, and the server differentiates it");
  } else if (use.reduction == Reduction::kSumOfLogs) {
    if (!kernel.KindOf(kernel.root()).is_real()) {
      return absl::InvalidArgumentError("a sum of logarithms needs a real root, not a complex one");
    }
    if (kernel.component() != ir::Component::kReal) {
      return absl::InvalidArgumentError(
          "a sum of logarithms needs the gradient of the real component, not the imaginary one");
    }
  }
  return absl::OkStatus();
}

absl::Status Acquire(std::counting_semaphore<>& slots, const Caller& caller) {
  while (!slots.try_acquire_for(std::chrono::milliseconds(20))) {
    GW_RETURN_IF_ERROR(caller.cancellation.Check());
  }
  return absl::OkStatus();
}

std::string CodeKey(const Caller& caller, const backends::CompileJob& job) {
  ir::Sha256 hash;
  hash.Text(caller.tenant).Text(job.compiler).Text(job.compiler_version).Text(job.source);
  for (const std::string& option : job.options) hash.Text(option);
  return hash.Hex();
}

}  // namespace

KernelCache::KernelCache(const backends::Backend& backend, const Options& options)
    : backend_(backend),
      compile_limits_(options.compile_limits),
      kernels_(options.memory_bytes / 2),
      programs_(options.memory_bytes / 2),
      draft_slots_(backends::AllowedCores()),
      compile_slots_(backends::AllowedCores()) {
  if (options.folder.empty() || options.disk_bytes == 0) return;
  auto disk = DiskCache::Open(options.folder, options.disk_bytes);
  if (disk.ok()) {
    disk_ = *std::move(disk);
  } else {
    Log(Severity::kWarning, absl::StrCat("running with no disk cache: ", disk.status().message()));
  }
}

absl::StatusOr<KnownKernel> KernelCache::Add(const Caller& caller, ir::Kernel kernel) {
  const uint64_t bytes = kernel.SizeInBytes();
  if (bytes > kernels_.capacity()) {
    return absl::ResourceExhaustedError(absl::StrCat("the kernel takes ", bytes,
                                                     " bytes, but the cache has ",
                                                     kernels_.capacity(), " for kernels"));
  }
  KnownKernel known{ir::KernelId(kernel)};
  GW_ASSIGN_OR_RETURN(known.kernel, kernels_.FindOrMake(caller.Key(known.id), {}, [&] {
    return LruCache<ir::Kernel>::Made{std::make_shared<ir::Kernel>(std::move(kernel)), bytes};
  }));
  return known;
}

std::optional<KnownKernel> KernelCache::Find(const Caller& caller, const std::string& id) {
  if (auto kernel = kernels_.Find(caller.Key(id))) return KnownKernel{id, std::move(kernel)};
  return std::nullopt;
}

absl::StatusOr<backends::Draft> KernelCache::Draft(const Caller& caller, const KnownKernel& kernel,
                                                   Use use, int gpu_architecture) {
  GW_RETURN_IF_ERROR(CheckUse(*kernel.kernel, use));
  GW_RETURN_IF_ERROR(Acquire(draft_slots_, caller));
  const absl::Cleanup free_slot = [&] { draft_slots_.release(); };
  if (gpu_architecture != 0) return backends::DraftForGpu(*kernel.kernel, use, gpu_architecture);
  return backend_.Generate(kernel.kernel, use);
}

absl::StatusOr<KernelCache::Prepared> KernelCache::Prepare(const Caller& caller,
                                                           const KnownKernel& kernel, Use use) {
  bool in_memory = true;
  bool on_disk = false;
  const auto make = [&]() -> absl::StatusOr<LruCache<Loaded>::Made> {
    in_memory = false;
    GW_ASSIGN_OR_RETURN(const backends::Draft draft, Draft(caller, kernel, use));
    std::string code;
    if (draft.job) {
      GW_ASSIGN_OR_RETURN(code, CodeFor(caller, *draft.job, on_disk));
    }
    GW_ASSIGN_OR_RETURN(auto program, draft.load(code));
    return LruCache<Loaded>::Made{
        std::make_shared<Loaded>(Loaded{std::move(program), draft.job.has_value()}),
        code.size() + draft.host_bytes + kProgramOverheadBytes};
  };
  const std::string key =
      absl::StrCat(caller.Key(kernel.id), "/", static_cast<int>(use.reduction), "/",
                   static_cast<int>(use.yield), use.as_written ? "/plain" : "");
  GW_ASSIGN_OR_RETURN(const auto loaded, programs_.FindOrMake(key, caller.cancellation, make));
  if (in_memory) ++memory_hits_;
  Prepared prepared{loaded->program, in_memory || on_disk};
  if (prepared.program->factorised()) {
    GW_ASSIGN_OR_RETURN(const Prepared basis, Prepare(caller, kernel, backends::kBasisUse));
    prepared.basis = basis.program;
    prepared.collapsed = !loaded->has_code;
    prepared.cached = basis.cached && (prepared.cached || prepared.collapsed);
  }
  return prepared;
}

absl::StatusOr<std::string> KernelCache::CodeFor(const Caller& caller,
                                                 const backends::CompileJob& job, bool& on_disk) {
  const std::string key = CodeKey(caller, job);
  if (std::optional<std::string> code = disk_ ? disk_->Find(key) : std::nullopt) {
    ++disk_hits_;
    on_disk = true;
    return *std::move(code);
  }

  GW_RETURN_IF_ERROR(Acquire(compile_slots_, caller));
  const absl::Cleanup free_slot = [&] { compile_slots_.release(); };
  ++compiles_;
  GW_ASSIGN_OR_RETURN(std::string code, CompileInChild(job, compile_limits_, caller.cancellation));
  if (const absl::Status kept = disk_ ? disk_->Insert(key, code) : absl::OkStatus(); !kept.ok()) {
    Log(Severity::kWarning, absl::StrCat("compiled code was not kept: ", kept.message()));
  }
  return code;
}

KernelCache::Counts KernelCache::counts() const {
  return {.compiles = compiles_,
          .memory_hits = memory_hits_,
          .disk_hits = disk_hits_,
          .damaged_entries = disk_ ? disk_->damaged_entries() : 0,
          .memory_bytes = kernels_.bytes() + programs_.bytes(),
          .memory_capacity = kernels_.capacity() + programs_.capacity(),
          .disk_bytes = disk_ ? disk_->bytes() : 0,
          .disk_capacity = disk_ ? disk_->capacity() : 0};
}

}  // namespace gradwire::runtime
