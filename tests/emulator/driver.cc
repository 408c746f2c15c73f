// A test-only stand-in for libcuda, which runs CUDA kernels on the host.
//
// The product loads NVRTC and the driver by soname, so a test that puts the build's emulator/
// folder first in LD_LIBRARY_PATH gets the stand-ins with no hook in the product. nvrtc.cc has the
// real NVRTC compile each program, and appends the source to the cubin, where it survives a compile
// process and a disk cache. module.cc compiles that source for the host, and grid.cc runs it. Keep
// such cubins in a cache folder of their own: a cubin without its source does not load.
//
// It takes every liberty that CUDA allows, so that a mistake gives an error or a wrong answer:
// - Queued work runs only when something waits for it, and a copy to the host arrives only when
//   its stream is synchronised. Even cuMemcpyHtoD returns with its data on the way, as the real one
//   may, and a non-blocking stream does not wait for that.
// - New device, shared and local memory is poisoned, and host code cannot read device memory.
// - Every load and store of a kernel is checked. A fault lasts as long as the process.
// - The order of blocks, warps and lanes turns round with each launch of a kernel.
// - A barrier or shuffle that some threads miss is an error, even if they have returned.
// Each rejection gives its reason on standard error.
//
// It says nothing about speed, about the machine code in the cubin, or about the rounding of the
// device's maths functions. It misses a race that neither order exposes, and it does not limit or
// charge for local memory. Blocks are one-dimensional, and each argument is eight bytes.
//
// cuInit reads these settings from the environment, each after GRADWIRE_EMULATED_:
//   DEVICES        How many devices there are (default 1).
//   MEMORY_MIB     How much memory each has (default 2048).
//   TAKEN_MIB      How much of that other processes hold (default 0).
//   CHEAP          A bit for each device that has 2 float64 lanes, not 64 (default none).
//   BUSY           A bit for each device that another process has to itself (default none).
//   FAULTY_LAUNCH  Which launch, from 1, ends in an illegal address (default none).
//   TRACE          A file that gains a line for each wait, and one with each launch's grid.
//   VERSION        The version of CUDA that the driver reports (default that of the headers).

#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tests/emulator/context.h"
#include "tests/emulator/controls.h"
#include "tests/emulator/cubin.h"
#include "tests/emulator/grid.h"
#include "tests/emulator/module.h"
#include "tests/emulator/reject.h"

namespace gradwire::emulator {
namespace {

constexpr int kArchitecture = 90;

// A CUcontext points to one of these.
struct Device {
  int retains = 0;
  std::unique_ptr<Context> context;  // Null unless retained.
  CUresult fault = CUDA_SUCCESS;     // Outlives the context.
  bool cheap = false, busy = false, sleeps = false;
};

struct Driver {
  std::mutex mutex;             // Held through every call, a kernel's run included.
  std::vector<Device> devices;  // Empty until cuInit succeeds, and fixed from then on.
  size_t memory_size = 0, taken = 0;
  int kilohertz = kUsualKilohertz;
  Counts counts;
  std::ofstream trace;
  uint64_t faulty_launch = 0, failing_call = 0;  // Counted from 1.
  CUresult failure = CUDA_SUCCESS;
};

// Never destroyed, because the program's own static objects may call while it exits.
Driver& driver = *new Driver;  // NOLINT(bugprone-throwing-static-initialization)
thread_local Device* current_device = nullptr;

size_t Setting(const char* name, size_t fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr) return fallback;
  char* end = nullptr;
  const long value = std::strtol(text, &end, 10);
  if (end != text && *end == '\0' && value >= 0) return value;
  std::fprintf(stderr, "emulated CUDA: %s is \"%s\", not a whole number\n", name, text);
  std::abort();
}

CUresult NullPointer() { return Reject(CUDA_ERROR_INVALID_VALUE, "a null pointer"); }

template <typename T, typename Value>
CUresult Answer(T* out, Value value) {
  if (out == nullptr) return NullPointer();
  *out = value;
  return CUDA_SUCCESS;
}

template <typename Body>
CUresult WithDriver(const Body& body) {
  const std::lock_guard lock(driver.mutex);
  if (driver.devices.empty()) return Reject(CUDA_ERROR_NOT_INITIALIZED, "cuInit must come first");
  return body();
}

template <typename Body>
CUresult WithDevice(CUdevice ordinal, const Body& body) {
  return WithDriver([&] {
    if (ordinal < 0 || ordinal >= std::ssize(driver.devices)) {
      return Reject(CUDA_ERROR_INVALID_DEVICE, "there is no device ", ordinal);
    }
    return body(driver.devices[ordinal]);
  });
}

template <typename Body>
CUresult WithContext(const Body& body) {
  return WithDriver([&] {
    Device* device = current_device;
    if (device == nullptr) {
      return Reject(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    }
    if (device->fault != CUDA_SUCCESS) return device->fault;
    if (device->context == nullptr) {
      return Reject(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
    }
    if (++driver.counts.calls == driver.failing_call) return driver.failure;
    const CUresult result = body(*device->context);
    device->fault = device->context->fault();
    return result;
  });
}

struct ErrorText {
  const char* name;
  const char* description;
};

// Covers the codes that this library returns.
CUresult Describe(CUresult code, const char* ErrorText::* part, const char** out) {
#define ERROR_TEXT(code, description) \
  {                                   \
    code, { #code, description }      \
  }
  static const auto& texts = *new std::map<CUresult, ErrorText>{
      ERROR_TEXT(CUDA_SUCCESS, "no error"),
      ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
      ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
      ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialised"),
      ERROR_TEXT(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
      ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "there is no CUDA device"),
      ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
      ERROR_TEXT(CUDA_ERROR_INVALID_IMAGE, "invalid kernel image"),
      ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
      ERROR_TEXT(CUDA_ERROR_NO_BINARY_FOR_GPU, "the kernel image is for another device"),
      ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
      ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "no symbol has that name"),
      ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel used an illegal address"),
      ERROR_TEXT(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the launch needs too many resources"),
      ERROR_TEXT(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
      ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
      ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
      ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "not supported by the emulator"),
  };
#undef ERROR_TEXT
  if (texts.contains(code)) return Answer(out, texts.at(code).*part);
  Answer(out, nullptr);
  return CUDA_ERROR_INVALID_VALUE;
}

std::optional<int> Attribute(const Device& device, CUdevice_attribute attribute) {
  if (attribute == CU_DEVICE_ATTRIBUTE_CLOCK_RATE) return driver.kilohertz;
  if (attribute == CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) {
    return device.cheap ? 64 : 2;
  }
  static const auto& values = *new std::map<CUdevice_attribute, int>{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, kArchitecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, kArchitecture % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},   // Few, to keep grids small.
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 768 << 10},  // An H100's, for each multiprocessor.
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2'619'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 64},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, kWarpSize},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kMaxThreadsPerBlock},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, kMaxThreadsPerBlock},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, kMaxGridSize.x},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, kMaxGridSize.y},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, kMaxGridSize.z},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, kRegistersPerBlock},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, kRegistersPerBlock},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, kThreadsPerMultiprocessor},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
      {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 64 << 10},
  };
  return values.contains(attribute) ? std::optional(values.at(attribute)) : std::nullopt;
}

}  // namespace

// C linkage makes these the functions that cuda.h declares, under the names that its macros give.
extern "C" {

CUresult cuInit(unsigned flags) {
  if (flags != 0) return Reject(CUDA_ERROR_INVALID_VALUE, "the flags of cuInit must be 0");
  const std::lock_guard lock(driver.mutex);
  if (driver.devices.empty()) {
    driver.devices.resize(Setting("GRADWIRE_EMULATED_DEVICES", 1));
    driver.memory_size = Setting("GRADWIRE_EMULATED_MEMORY_MIB", 2048) << 20;
    driver.faulty_launch = Setting("GRADWIRE_EMULATED_FAULTY_LAUNCH", 0);
    if (const char* path = std::getenv("GRADWIRE_EMULATED_TRACE"))
      driver.trace.open(path, std::ios::app);
    driver.taken = Setting("GRADWIRE_EMULATED_TAKEN_MIB", 0) << 20;
    for (size_t k = 0; k < std::min<size_t>(driver.devices.size(), 64); ++k) {
      driver.devices[k].cheap = (Setting("GRADWIRE_EMULATED_CHEAP", 0) >> k & 1) != 0;
      driver.devices[k].busy = (Setting("GRADWIRE_EMULATED_BUSY", 0) >> k & 1) != 0;
    }
  }
  return driver.devices.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  return Answer(version, Setting("GRADWIRE_EMULATED_VERSION", CUDA_VERSION));
}

// Unless given --no-cache, the real NVRTC opens the driver, calls cuInit and asks for this. It
// crashes if the symbol is missing.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorName(CUresult code, const char** name) {
  return Describe(code, &ErrorText::name, name);
}

CUresult cuGetErrorString(CUresult code, const char** description) {
  return Describe(code, &ErrorText::description, description);
}

CUresult cuDeviceGetCount(int* count) {
  return WithDriver([&] { return Answer(count, driver.devices.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return WithDevice(ordinal, [&](Device&) { return Answer(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return WithDevice(device, [&](const Device& found) {
    if (name == nullptr || size <= 0) return Reject(CUDA_ERROR_INVALID_VALUE, "no room for a name");
    std::snprintf(name, size, "%semulated GPU", found.cheap ? "cheap " : "");
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return WithDevice(device, [&](const Device& found) {
    if (const std::optional<int> known = Attribute(found, attribute)) return Answer(value, *known);
    return Reject(CUDA_ERROR_INVALID_VALUE, "attribute ", attribute, " is not emulated");
  });
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice device) {
  return WithDevice(device, [&](Device&) { return Answer(size, driver.memory_size); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return WithDevice(ordinal, [&](Device& device) {
    if (context == nullptr) return NullPointer();
    if (device.busy) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    if (device.retains++ == 0) {
      device.context = std::make_unique<Context>(driver.memory_size - driver.taken);
    }
    return Answer(context, reinterpret_cast<CUcontext>(&device));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return WithDevice(ordinal, [&](Device& device) {
    if (device.retains == 0) return Reject(CUDA_ERROR_INVALID_CONTEXT, "it is not retained");
    if (--device.retains == 0) device.context.reset();
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return WithDevice(ordinal, [&](Device& device) {
    device.sleeps = (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return WithDriver([&] {
    auto* wanted = reinterpret_cast<Device*>(context);
    bool known = wanted == nullptr;
    for (const Device& device : driver.devices) known |= wanted == &device;
    if (!known) return Reject(CUDA_ERROR_INVALID_CONTEXT, "that is not a context");
    current_device = wanted;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  const CUresult usable = WithContext([&](Context&) {
    return handle == nullptr || image == nullptr ? NullPointer() : CUDA_SUCCESS;
  });
  if (usable != CUDA_SUCCESS) return usable;

  // Compiling is slow, and needs no lock.
  const std::optional<Cubin> cubin = ReadCubin(static_cast<const char*>(image));
  if (!cubin) return Reject(CUDA_ERROR_INVALID_IMAGE, "not a cubin from the emulated NVRTC");
  if (cubin->architecture != kArchitecture) {
    return Reject(CUDA_ERROR_NO_BINARY_FOR_GPU, "the cubin is for sm_", cubin->architecture);
  }
  const std::shared_ptr<const Module> module = Module::Build(*cubin);
  if (!module) return Reject(CUDA_ERROR_NOT_SUPPORTED, "the source does not build for the host");
  return WithContext(
      [&](Context& context) { return Answer(handle, context.AddModule(*cubin, module)); });
}

CUresult cuModuleUnload(CUmodule module) {
  return WithContext([&](Context& context) { return context.UnloadModule(module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return WithContext([&](Context& context) {
    if (function == nullptr || name == nullptr) return NullPointer();
    return context.GetFunction(module, name, *function);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return WithContext([&](Context& context) {
    if (const CUresult result = Answer(total, driver.memory_size)) return result;
    return Answer(free, context.memory().free_bytes());
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return WithContext([&](Context& context) {
    ++driver.counts.allocations;
    return address == nullptr ? NullPointer() : context.memory().Allocate(size, *address, false);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return WithContext([&](Context& context) { return context.Free(address, false); });
}

CUresult cuMemHostAlloc(void** host, size_t size, unsigned flags) {
  return WithContext([&](Context& context) {
    if (flags != CU_MEMHOSTALLOC_DEVICEMAP) {
      return Reject(CUDA_ERROR_NOT_SUPPORTED, "only mapped pinned memory is emulated");
    }
    ++driver.counts.allocations;
    CUdeviceptr address = 0;
    if (const CUresult result = context.memory().Allocate(size, address, true)) return result;
    return Answer(host, context.memory().Unlock(address, size));
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) {
  return WithContext([&](Context& context) {
    if (flags != 0 || !context.memory().IsPinned(host, 1)) {
      return Reject(CUDA_ERROR_INVALID_VALUE, "flags, or memory that this context did not pin");
    }
    return Answer(address, reinterpret_cast<CUdeviceptr>(host));
  });
}

CUresult cuMemFreeHost(void* host) {
  return WithContext(
      [&](Context& context) { return context.Free(reinterpret_cast<CUdeviceptr>(host), true); });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t /*dynamic_shared_size*/) {
  return WithContext([&](Context& context) {
    return blocks == nullptr ? NullPointer()
                             : context.CountResidentBlocks(function, threads, *blocks);
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return WithContext([&](Context& context) {
    if (flags > CU_STREAM_NON_BLOCKING) return Reject(CUDA_ERROR_INVALID_VALUE, "unknown flags");
    return Answer(stream, context.CreateStream(flags == CU_STREAM_DEFAULT));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return WithContext([&](Context& context) { return context.DestroyStream(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return WithContext([&](Context& context) {
    ++driver.counts.waits;
    driver.trace << "wait\n" << std::flush;
    if (!current_device->sleeps) ++driver.counts.spinning_waits;
    return context.Synchronize(stream);
  });
}

// Every other wait finds its work done at once, and the rest never do by asking.
CUresult cuStreamQuery(CUstream stream) {
  if (const std::lock_guard lock(driver.mutex); driver.counts.waits % 2 == 0) {
    return CUDA_ERROR_NOT_READY;
  }
  return cuStreamSynchronize(stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
  const std::string bytes(size, static_cast<char>(byte));
  return cuMemcpyHtoDAsync(to, bytes.data(), size, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return WithContext(
      [&](Context& context) { return context.CopyToDevice(to, from, size, stream); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return WithContext([&](Context& context) { return context.CopyToHost(to, from, size, stream); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return WithContext([&](Context& context) {
    if (const CUresult result = context.Synchronize(nullptr)) return result;
    return context.CopyToDevice(to, from, size, nullptr);
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return WithContext([&](Context& context) {
    if (const CUresult result = context.CopyToHost(to, from, size, nullptr)) return result;
    return context.Synchronize(nullptr);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_size,
                        CUstream stream, void** arguments, void** extra) {
  return WithContext([&](Context& context) {
    if (block_y == 0 || block_z == 0) return Reject(CUDA_ERROR_INVALID_VALUE, "an empty block");
    if (block_y != 1 || block_z != 1 || shared_size != 0 || extra != nullptr) {
      return Reject(CUDA_ERROR_NOT_SUPPORTED,
                    "wide blocks, dynamic shared memory and packed arguments are not emulated");
    }
    driver.counts.most_blocks =
        std::max(driver.counts.most_blocks, uint64_t{grid_x} * grid_y * grid_z);
    driver.trace << "launch " << grid_x << ' ' << grid_y << '\n';
    if (++driver.counts.launches == driver.faulty_launch) {
      return context.QueueFault(CUDA_ERROR_ILLEGAL_ADDRESS, stream);
    }
    return context.LaunchKernel(function, {grid_x, grid_y, grid_z}, block_x, arguments, stream);
  });
}

}  // extern "C"

Counts EmulatedCounts() {
  const std::lock_guard lock(driver.mutex);
  const Counts counts = driver.counts;
  driver.counts.most_blocks = 0;
  return counts;
}

void EmulatedClock(int kilohertz) {
  const std::lock_guard lock(driver.mutex);
  driver.kilohertz = kilohertz;
}

void EmulatedFailCall(uint64_t call, CUresult code) {
  const std::lock_guard lock(driver.mutex);
  driver.failing_call = call;
  driver.failure = code;
}

}  // namespace gradwire::emulator
