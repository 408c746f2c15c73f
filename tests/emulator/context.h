#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tests/emulator/cubin.h"
#include "tests/emulator/device_link.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/module.h"
#include "tests/emulator/work_queue.h"

namespace gradwire::emulator {

inline constexpr unsigned kRegistersPerBlock = 65536;
inline constexpr unsigned kThreadsPerMultiprocessor = 2048;
inline constexpr Dim3 kMaxGridSize = {0x7fffffff, 65535, 65535};

// A device's primary context, with all that it owns. The methods do what the driver calls of like
// names do. All the contexts of a process need one lock between them.
class Context {
 public:
  explicit Context(size_t memory_size) : memory_(memory_size) {}

  // The fault of a kernel, which every later call must return.
  CUresult fault() const { return fault_; }

  DeviceMemory& memory() { return memory_; }
  CUresult Free(CUdeviceptr address, bool pinned);

  CUmodule AddModule(const Cubin& cubin, const std::shared_ptr<const Module>& module);
  CUresult UnloadModule(CUmodule module);
  CUresult GetFunction(CUmodule module, const std::string& name, CUfunction& function) const;
  CUresult CountResidentBlocks(CUfunction function, int threads, int& blocks) const;

  CUstream CreateStream(bool blocking);
  CUresult DestroyStream(CUstream handle);
  CUresult Synchronize(CUstream handle);

  // Queues work that faults, as a failing device would.
  CUresult QueueFault(CUresult code, CUstream handle) {
    return QueueOnDevice(handle, [code] { return code; });
  }

  // These three only queue their work, but take what they need from unpinned memory at once.
  CUresult CopyToDevice(CUdeviceptr to, const void* from, size_t size, CUstream handle);
  CUresult CopyToHost(void* to, CUdeviceptr from, size_t size, CUstream handle);
  CUresult LaunchKernel(CUfunction function, Dim3 grid, unsigned threads, void** arguments,
                        CUstream handle);

 private:
  struct Function {
    std::shared_ptr<const Module> module;
    std::string name;
    KernelLimits limits;
    unsigned launches = 0;
  };

  std::optional<Stream> FindStream(CUstream handle) const;
  CUresult CheckCopy(const void* host, CUdeviceptr device, size_t size);
  CUresult QueueOnDevice(CUstream handle, std::function<CUresult()> work);

  DeviceMemory memory_;
  WorkQueue queue_;
  std::map<CUmodule, std::map<std::string, CUfunction>> modules_;
  std::map<CUfunction, Function> functions_;
  std::map<CUstream, Stream> streams_;
  CUresult fault_ = CUDA_SUCCESS;
};

}  // namespace gradwire::emulator
