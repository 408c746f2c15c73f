#include "tests/emulator/context.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/emulator/grid.h"
#include "tests/emulator/reject.h"

namespace gradwire::emulator {
namespace {

// A number that no other handle has had, so that a stale one is never mistaken for a live one.
template <typename Handle>
Handle NewHandle() {
  static uintptr_t last = 0;
  return reinterpret_cast<Handle>(last += 16);  // NOLINT(performance-no-int-to-ptr)
}

CUresult Stale(const char* what) {
  return Reject(CUDA_ERROR_INVALID_HANDLE, "the ", what, " is not a live one of this context");
}

// Registers are handed out to whole warps, eight a thread at a time.
unsigned RegistersOfBlock(KernelLimits limits, unsigned threads) {
  return (threads + kWarpSize - 1) / kWarpSize * kWarpSize * ((limits.registers + 7) / 8 * 8);
}

CUresult CheckShape(const std::string& name, KernelLimits limits, Dim3 grid, unsigned threads) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.x > kMaxGridSize.x ||
      grid.y > kMaxGridSize.y || grid.z > kMaxGridSize.z) {
    return Reject(CUDA_ERROR_INVALID_VALUE, name, ": a grid of ", grid.x, "x", grid.y, "x", grid.z);
  }
  const unsigned most = std::min(limits.max_threads, kMaxThreadsPerBlock);
  if (threads == 0 || threads > most) {
    return Reject(CUDA_ERROR_INVALID_VALUE, name, ": ", threads, " threads, not 1 to ", most);
  }
  if (RegistersOfBlock(limits, threads) > kRegistersPerBlock) {
    return Reject(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, name, ": ", threads, " threads of ",
                  limits.registers, " registers");
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUresult Context::Free(CUdeviceptr address, bool pinned) {
  if (address == 0) return CUDA_SUCCESS;
  // The real call waits for the device too.
  fault_ = queue_.FinishOnDevice();
  return fault_ != CUDA_SUCCESS ? fault_ : memory_.Free(address, pinned);
}

CUmodule Context::AddModule(const Cubin& cubin, const std::shared_ptr<const Module>& module) {
  const auto handle = NewHandle<CUmodule>();
  auto& by_name = modules_[handle];
  for (const auto& [name, limits] : cubin.kernels) {
    by_name[name] = NewHandle<CUfunction>();
    functions_[by_name[name]] = {module, name, limits};
  }
  return handle;
}

CUresult Context::UnloadModule(CUmodule module) {
  const auto found = modules_.find(module);
  if (found == modules_.end()) return Stale("module");
  for (const auto& [name, function] : found->second) functions_.erase(function);
  modules_.erase(found);
  return CUDA_SUCCESS;
}

CUresult Context::GetFunction(CUmodule module, const std::string& name,
                              CUfunction& function) const {
  if (!modules_.contains(module)) return Stale("module");
  const auto& by_name = modules_.at(module);
  if (!by_name.contains(name)) return Reject(CUDA_ERROR_NOT_FOUND, "no kernel is named ", name);
  function = by_name.at(name);
  return CUDA_SUCCESS;
}

CUresult Context::CountResidentBlocks(CUfunction function, int threads, int& blocks) const {
  if (!functions_.contains(function)) return Stale("function");
  if (threads <= 0) return Reject(CUDA_ERROR_INVALID_VALUE, "a block of ", threads, " threads");
  blocks = std::min(kThreadsPerMultiprocessor / threads,
                    kRegistersPerBlock / RegistersOfBlock(functions_.at(function).limits, threads));
  return CUDA_SUCCESS;
}

CUstream Context::CreateStream(bool blocking) {
  const auto handle = NewHandle<CUstream>();
  streams_[handle] = {handle, blocking};
  return handle;
}

CUresult Context::DestroyStream(CUstream handle) {
  const auto found = streams_.find(handle);
  if (found == streams_.end()) return Stale("stream");
  queue_.Abandon(found->second);
  streams_.erase(found);
  return CUDA_SUCCESS;
}

CUresult Context::Synchronize(CUstream handle) {
  const std::optional<Stream> stream = FindStream(handle);
  if (!stream) return Stale("stream");
  return fault_ = queue_.Synchronize(*stream);
}

CUresult Context::CopyToDevice(CUdeviceptr to, const void* from, size_t size, CUstream handle) {
  if (size == 0) return FindStream(handle) ? CUDA_SUCCESS : Stale("stream");
  if (const CUresult result = CheckCopy(from, to, size)) return result;
  if (memory_.IsPinned(from, size)) {
    return QueueOnDevice(handle, [this, to, from, size] {
      std::memcpy(memory_.Unlock(to, size), from, size);
      return CUDA_SUCCESS;
    });
  }
  std::string staged(static_cast<const char*>(from), size);
  return QueueOnDevice(handle, [this, to, staged = std::move(staged)] {
    std::memcpy(memory_.Unlock(to, staged.size()), staged.data(), staged.size());
    return CUDA_SUCCESS;
  });
}

CUresult Context::CopyToHost(void* to, CUdeviceptr from, size_t size, CUstream handle) {
  if (size == 0) return FindStream(handle) ? CUDA_SUCCESS : Stale("stream");
  if (const CUresult result = CheckCopy(to, from, size)) return result;
  auto staged = std::make_shared<std::string>();
  const CUresult result = QueueOnDevice(handle, [this, from, size, staged] {
    staged->assign(static_cast<const char*>(memory_.Unlock(from, size)), size);
    return CUDA_SUCCESS;
  });
  if (result != CUDA_SUCCESS) return result;
  queue_.Push(*FindStream(handle), WorkQueue::Side::kHost, [to, staged] {
    std::memcpy(to, staged->data(), staged->size());
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

CUresult Context::LaunchKernel(CUfunction function, Dim3 grid, unsigned threads, void** arguments,
                               CUstream handle) {
  if (!functions_.contains(function)) return Stale("function");
  auto& [module, name, limits, launches] = functions_.at(function);
  if (const CUresult result = CheckShape(name, limits, grid, threads)) return result;

  std::vector<unsigned long long> words(module->kernel(name).argument_count);
  for (size_t i = 0; i < words.size(); ++i) {
    if (arguments == nullptr || arguments[i] == nullptr) {
      return Reject(CUDA_ERROR_INVALID_VALUE, name, ": argument ", i, " is missing");
    }
    std::memcpy(&words[i], arguments[i], sizeof words[i]);
  }
  // Counted for each kernel, or two kernels launched in turn would each keep one direction.
  const bool backwards = launches++ % 2 == 1;
  Launch launch{module, name, grid, threads, std::move(words), backwards};
  return QueueOnDevice(handle,
                       [this, launch = std::move(launch)] { return RunGrid(launch, memory_); });
}

std::optional<Stream> Context::FindStream(CUstream handle) const {
  if (handle == nullptr) return Stream{};
  if (!streams_.contains(handle)) return std::nullopt;
  return streams_.at(handle);
}

CUresult Context::CheckCopy(const void* host, CUdeviceptr device, size_t size) {
  if (host == nullptr) return Reject(CUDA_ERROR_INVALID_VALUE, "a copy with a null host pointer");
  if (memory_.Holds(device, size)) return CUDA_SUCCESS;
  return Reject(CUDA_ERROR_INVALID_VALUE, "no allocation holds the ", size, " bytes at 0x",
                std::hex, device);
}

CUresult Context::QueueOnDevice(CUstream handle, std::function<CUresult()> work) {
  const std::optional<Stream> stream = FindStream(handle);
  if (!stream) return Stale("stream");
  queue_.Push(*stream, WorkQueue::Side::kDevice, [this, work = std::move(work)] {
    const CUresult result = work();
    memory_.LockAll();
    return result;
  });
  return CUDA_SUCCESS;
}

}  // namespace gradwire::emulator
