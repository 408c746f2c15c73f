#include "server/runtime/kernel_cache.h"

#include <algorithm>
#include <utility>

#include "gradwire/ir/ids.h"
#include "gradwire/status_macros.h"
#include "server/backends/cuda/cuda_backend.h"
#include "server/backends/formula.h"
#include "server/backends/host.h"
#include "server/runtime/log.h"
#include "server/runtime/memory_budget.h"

namespace gradwire::runtime {
namespace {

using backends::Reduction;
using backends::Use;

// Loaded code takes two or three of the 65,530 mappings that Linux allows a process. So each
// program with code counts for at least this part of the cache, however large that is.
constexpr uint64_t kMostLoadedPrograms = 16'384;
// What any entry takes beside its plan's contents.
constexpr uint64_t kRecordBytes = 4 << 10;

absl::Status CheckUse(const ir::Kernel& kernel, Use use) {
  if (kernel.form() == ir::Form::kCache) {
    if (use.is_sum()) return absl::InvalidArgumentError("a cache kernel cannot be summed");
    if (use.order() > 0) return absl::InvalidArgumentError("a cache kernel has no gradient");
  } else if (use.order() == 2 && kernel.form() == ir::Form::kGradient) {
    return absl::InvalidArgumentError(
        "a gradient kernel has no Hessian: send the root alone, and the server differentiates it");
  } else if (use.is_sum() && use.reduction != Reduction::kSum) {
    const char* sum =
        use.reduction == Reduction::kSumOfLogs ? "a sum of logarithms" : "a sum of squares";
    if (!kernel.KindOf(kernel.root()).is_real()) {
      return absl::InvalidArgumentError(absl::StrCat(sum, " needs a real root, not a complex one"));
    }
    if (kernel.component() != ir::Component::kReal) {
      return absl::InvalidArgumentError(
          absl::StrCat(sum, " needs the gradient of the real component, not the imaginary one"));
    }
  }
  return absl::OkStatus();
}

std::string DiskOwner(const std::string& tenant) {
  return ir::Sha256().Text(tenant).Hex().substr(0, DiskCache::kOwnerDigits);
}

std::string CodeKey(const std::string& tenant, const backends::CompileJob& job) {
  ir::Sha256 hash;
  hash.Text(tenant).Text(job.compiler).Text(job.compiler_version).Text(job.source);
  for (const std::string& option : job.options) hash.Text(option);
  return DiskOwner(tenant) + hash.Hex().substr(DiskCache::kOwnerDigits);
}

std::string ProgramKey(const Caller& caller, const KnownKernel& kernel, Use use) {
  std::string key = caller.Key("");
  key.append(kernel.nameless_id);
  absl::StrAppend(&key, "/", static_cast<int>(use.reduction), "/", static_cast<int>(use.yield),
                  use.as_written ? "/plain" : "", use.interpreted ? "/interpreted" : "");
  return key;
}

std::string DraftKey(const Caller& caller, const KnownKernel& kernel, Use use) {
  return ProgramKey(caller, kernel, use) + "/draft";
}

// What is not kept would have to be sent or compiled again at every step, so it is refused.
absl::Status NoRoom(const char* what, uint64_t bytes, uint64_t capacity) {
  const std::string message =
      absl::StrCat(what, " needs ", InMebibytes(bytes), ", but ",
                   bytes > capacity ? "the limit is " : "too little is free of the limit of ",
                   InMebibytes(capacity), " (half of --cache_memory_mib)");
  return bytes > capacity ? absl::ResourceExhaustedError(message) : Overloaded(message);
}

// One a core, but no more than have room for a short compile each, or they would refuse each other.
int CompileSlots(const CompileLimits& limits) {
  constexpr uint64_t kShortCompileBytes = 64 << 20;
  constexpr uint64_t kMostSlots = 16;  // Each may claim a sixteenth for lowering.
  const uint64_t cores = backends::AllowedCores();
  const uint64_t room = std::min(limits.memory_bytes / kShortCompileBytes, kMostSlots);
  return std::max<int>(2, limits.memory_bytes == 0 ? cores : std::min(cores, room));
}

}  // namespace

KernelCache::KernelCache(const backends::Backend& backend, const Options& options)
    : backend_(backend),
      compile_limits_(options.compile_limits),
      kernels_(options.memory_bytes / 2),
      programs_(options.memory_bytes / 2),
      compile_slots_(CompileSlots(options.compile_limits)),
      compile_memory_(options.compile_limits.memory_bytes) {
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
  std::string id = ir::KernelId(kernel);
  const auto make = [&] {
    std::string nameless_id = ir::NamelessId(kernel);
    return LruCache<Hashed>::Made{
        std::make_shared<Hashed>(Hashed{std::move(kernel), std::move(nameless_id)}), bytes};
  };
  bool kept = false;
  GW_ASSIGN_OR_RETURN(const auto hashed, kernels_.FindOrMake(caller, caller.Key(id), make, &kept));
  if (!kept) return NoRoom("the kernel", bytes, kernels_.capacity());
  return Known(std::move(id), hashed);
}

std::optional<KnownKernel> KernelCache::Find(const Caller& caller, const std::string& id) {
  if (const auto hashed = kernels_.Find(caller.Key(id))) return Known(id, hashed);
  return std::nullopt;
}

KnownKernel KernelCache::Known(std::string id, const std::shared_ptr<const Hashed>& hashed) {
  return {std::move(id), {hashed, &hashed->kernel}, hashed->nameless_id, hashed->fallbacks.get()};
}

absl::StatusOr<backends::Draft> KernelCache::Draft(Compilation& compilation,
                                                   const KnownKernel& kernel, Use use,
                                                   int gpu_architecture) const {
  GW_RETURN_IF_ERROR(CheckUse(*kernel.kernel, use));
  absl::StatusOr<backends::Draft> draft;
  GW_RETURN_IF_ERROR(compilation.Run([&] {
    if (use.interpreted) {
      draft = backends::DraftFormula(*kernel.kernel, use.yield);
    } else if (gpu_architecture != 0) {
      draft = backends::DraftForGpu(*kernel.kernel, use, gpu_architecture);
    } else {
      draft = backend_.Generate(kernel.kernel, use);
    }
  }));
  return draft;
}

absl::StatusOr<backends::Draft> KernelCache::TakeDraft(Compilation& compilation,
                                                       const KnownKernel& kernel, Use use) {
  const std::string key = DraftKey(compilation.caller(), kernel, use);
  const auto drafted = programs_.Find(key);
  if (drafted == nullptr) return Draft(compilation, kernel, use);
  programs_.EraseWithPrefix(key);
  return *drafted->draft;
}

absl::StatusOr<compiler::SumCost> KernelCache::Cost(const Caller& caller, const KnownKernel& kernel,
                                                    Use use) {
  if (const auto loaded = programs_.Find(ProgramKey(caller, kernel, use))) return loaded->cost;
  const auto make = [&]() -> absl::StatusOr<LruCache<Loaded>::Made> {
    Compilation compilation = StartCompiling(caller);
    GW_ASSIGN_OR_RETURN(backends::Draft draft, Draft(compilation, kernel, use));
    const uint64_t bytes = draft.host_bytes + draft.plan.size() + kRecordBytes +
                           (draft.job ? draft.job->source.size() : 0);
    const compiler::SumCost cost = draft.cost;
    return LruCache<Loaded>::Made{
        std::make_shared<Loaded>(Loaded{nullptr, false, bytes, cost, std::move(draft)}), bytes};
  };
  GW_ASSIGN_OR_RETURN(const auto drafted,
                      programs_.FindOrMake(caller, DraftKey(caller, kernel, use), make));
  return drafted->cost;
}

absl::StatusOr<KernelCache::Prepared> KernelCache::Prepare(const Caller& caller,
                                                           const KnownKernel& kernel, Use use) {
  bool in_memory = true;
  bool on_disk = false;
  const auto make = [&]() -> absl::StatusOr<LruCache<Loaded>::Made> {
    in_memory = false;
    Compilation compilation = StartCompiling(caller);
    GW_ASSIGN_OR_RETURN(const backends::Draft draft, TakeDraft(compilation, kernel, use));
    std::string code;
    if (draft.job) {
      GW_ASSIGN_OR_RETURN(code, CodeFor(compilation, *draft.job, on_disk));
    }
    GW_ASSIGN_OR_RETURN(auto program, draft.load(code));
    const uint64_t bytes = std::max(code.size() + draft.host_bytes + kRecordBytes,
                                    draft.job ? programs_.capacity() / kMostLoadedPrograms : 0);
    return LruCache<Loaded>::Made{
        std::make_shared<Loaded>(
            Loaded{std::move(program), draft.job.has_value(), bytes, draft.cost}),
        bytes};
  };
  const std::string key = ProgramKey(caller, kernel, use);
  bool kept = false;
  GW_ASSIGN_OR_RETURN(const auto loaded, programs_.FindOrMake(caller, key, make, &kept));
  if (!kept) return NoRoom("the kernel's code", loaded->bytes, programs_.capacity());
  if (in_memory) Count(caller.tenant, &Counts::memory_hits);
  Prepared prepared{loaded->program, loaded->has_code, in_memory || on_disk};
  if (prepared.program->factorised()) {
    GW_ASSIGN_OR_RETURN(const Prepared basis, Prepare(caller, kernel, backends::kBasisUse));
    prepared.basis = basis.program;
    prepared.cached = basis.cached && (prepared.cached || prepared.collapsed());
  }
  return prepared;
}

std::optional<KernelCache::Prepared> KernelCache::FindPrepared(const Caller& caller,
                                                               const KnownKernel& kernel, Use use) {
  const auto loaded = programs_.Find(ProgramKey(caller, kernel, use));
  if (loaded == nullptr) return std::nullopt;
  Prepared prepared{loaded->program, loaded->has_code, /*cached=*/true};
  if (prepared.program->factorised()) {
    const std::optional<Prepared> basis = FindPrepared(caller, kernel, backends::kBasisUse);
    if (!basis) return std::nullopt;
    prepared.basis = basis->program;
  }
  Count(caller.tenant, &Counts::memory_hits);
  return prepared;
}

absl::StatusOr<std::string> KernelCache::CodeFor(Compilation& compilation,
                                                 const backends::CompileJob& job, bool& on_disk) {
  const std::string& tenant = compilation.caller().tenant;
  const std::string key = CodeKey(tenant, job);
  if (std::optional<std::string> code = disk_ ? disk_->Find(key) : std::nullopt) {
    Count(tenant, &Counts::disk_hits);
    on_disk = true;
    return *std::move(code);
  }

  Count(tenant, &Counts::compiles);
  GW_ASSIGN_OR_RETURN(std::string code, compilation.Compile(job));
  if (const absl::Status kept = disk_ ? disk_->Insert(key, code) : absl::OkStatus(); !kept.ok()) {
    Log(Severity::kWarning, absl::StrCat("compiled code was not kept: ", kept.message()));
  }
  return code;
}

void KernelCache::Count(const std::string& tenant, uint64_t Counts::* counter) {
  const std::lock_guard lock(counts_mutex_);
  ++(all_counts_.*counter);
  ++(counts_[tenant].*counter);
}

KernelCache::Counts KernelCache::WithSizes(Counts counts, uint64_t memory_bytes,
                                           const std::string& disk_owner) const {
  counts.memory_bytes = memory_bytes;
  counts.memory_capacity = kernels_.capacity() + programs_.capacity();
  if (disk_ == nullptr) return counts;
  counts.damaged_entries = disk_->damaged_entries(disk_owner);
  counts.disk_bytes = disk_->bytes(disk_owner);
  counts.disk_capacity = disk_->capacity();
  return counts;
}

KernelCache::Counts KernelCache::counts() const {
  const uint64_t bytes = kernels_.bytes() + programs_.bytes();
  const std::lock_guard lock(counts_mutex_);
  return WithSizes(all_counts_, bytes, "");
}

KernelCache::Counts KernelCache::counts(const std::string& tenant) const {
  const uint64_t bytes = kernels_.bytes(tenant) + programs_.bytes(tenant);
  const std::lock_guard lock(counts_mutex_);
  const auto found = counts_.find(tenant);
  return WithSizes(found == counts_.end() ? Counts{} : found->second, bytes, DiskOwner(tenant));
}

}  // namespace gradwire::runtime
