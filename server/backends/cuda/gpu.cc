#include "server/backends/cuda/gpu.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "server/backends/cuda/emit_cuda.h"

// Destructors drop their errors. One that matters stays with the driver, whose health then fails.

namespace gradwire::backends::cuda {
namespace {

// Events that pass through take up to 1/32 of a GPU's memory, and their sums as much again.
constexpr uint64_t kLeastFreePart = 16;
// About what it costs to put a thread to sleep and wake it. A wait polls only for so long.
constexpr std::chrono::microseconds kPolling(50);

// Of a multiprocessor. The driver gives only the ratio to the float64 lanes.
int Float32Lanes(int architecture) {
  return architecture == 60 || (architecture >= 70 && architecture <= 80) ? 64 : 128;
}

}  // namespace

std::vector<std::unique_ptr<Gpu>> Gpu::FindAll(const Driver& driver,
                                               std::vector<std::string>& trouble) {
  const CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) return {};
  int count = 0;
  absl::Status status = driver.CheckOpening(started, "starting the NVIDIA driver");
  if (status.ok()) status = driver.CheckOpening(driver.cuDeviceGetCount(&count), "counting GPUs");
  if (!status.ok()) trouble.emplace_back(status.message());

  std::vector<std::unique_ptr<Gpu>> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    std::unique_ptr<Gpu> gpu(new Gpu(driver));
    if (status = gpu->Describe(ordinal); status.ok()) {
      gpus.push_back(std::move(gpu));
    } else {
      trouble.push_back(absl::StrCat("GPU ", ordinal, ": ", status.message()));
    }
  }
  return gpus;
}

absl::Status Gpu::Describe(int ordinal) {
  ordinal_ = ordinal;
  GW_RETURN_IF_ERROR(driver_.CheckOpening(driver_.cuDeviceGet(&handle_, ordinal), "finding it"));
  char name[256] = {};
  size_t memory = 0;
  int major = 0, minor = 0, kilohertz = 0, ratio = 0;
  const auto attribute = [&](int& value, CUdevice_attribute which) {
    return driver_.cuDeviceGetAttribute(&value, which, handle_);
  };
  for (const CUresult result :
       {driver_.cuDriverGetVersion(&driver_version_),
        driver_.cuDeviceGetName(name, sizeof(name) - 1, handle_),
        driver_.cuDeviceTotalMem(&memory, handle_),
        attribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        attribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        attribute(device_.compute_units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        attribute(kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        attribute(ratio, CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
        attribute(cache_bytes_, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)}) {
    GW_RETURN_IF_ERROR(driver_.CheckOpening(result, "reading its properties"));
  }
  architecture_ = 10 * major + minor;
  const double hertz = kilohertz > 0 ? 1e3 * kilohertz : 1e9;  // A virtual GPU may not say.
  float64_rate_ = hertz * device_.compute_units * Float32Lanes(architecture_) / std::max(ratio, 1);
  device_.name = name;
  device_.target = absl::StrCat("sm_", architecture_);
  device_.memory_bytes = memory;
  return absl::OkStatus();
}

// By default the driver spins while it waits, which would use up a container's quota of processor.
absl::Status Gpu::Open() {
  if (context_ != nullptr) return absl::OkStatus();
  constexpr char kDoing[] = "opening it";
  GW_RETURN_IF_ERROR(driver_.CheckOpening(
      driver_.cuDevicePrimaryCtxSetFlags(handle_, CU_CTX_SCHED_BLOCKING_SYNC), kDoing));
  CUcontext context = nullptr;
  GW_RETURN_IF_ERROR(
      driver_.CheckOpening(driver_.cuDevicePrimaryCtxRetain(&context, handle_), kDoing));
  context_ = context;
  GW_ASSIGN_OR_RETURN(device_.free_bytes, FreeBytes());
  if (device_.free_bytes >= device_.memory_bytes / kLeastFreePart) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("only ", device_.free_bytes >> 20, " of its ",
                                                    device_.memory_bytes >> 20, " MiB are free"));
}

std::string Gpu::Label() const { return absl::StrCat("GPU ", ordinal_, " (", device_.name, ")"); }

absl::StatusOr<uint64_t> Gpu::FreeBytes() const {
  size_t free = 0, total = 0;
  GW_RETURN_IF_ERROR(Call("reading a GPU's free memory", &Driver::cuMemGetInfo, &free, &total));
  return free;
}

Gpu::~Gpu() {
  if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease(handle_);
}

absl::Status Gpu::Enter() const {
  GW_RETURN_IF_ERROR(driver_.Health());
  return driver_.Check(driver_.cuCtxSetCurrent(context_), "entering a GPU's context",
                       /*vital=*/true);
}

absl::Status Gpu::Await(CUstream stream) const {
  GW_RETURN_IF_ERROR(Enter());
  const auto end = std::chrono::steady_clock::now() + kPolling;
  CUresult result = driver_.cuStreamQuery(stream);
  while (result == CUDA_ERROR_NOT_READY) {
    result = std::chrono::steady_clock::now() < end ? driver_.cuStreamQuery(stream)
                                                    : driver_.cuStreamSynchronize(stream);
  }
  return driver_.Check(result, "running a kernel", /*vital=*/true);
}

absl::Status Buffer::Reserve(size_t words) {
  if (words <= words_) return absl::OkStatus();
  Free();
  const size_t bytes = words * sizeof(double);
  CUdeviceptr address = 0;
  if (place_ == kDevice) {
    GW_RETURN_IF_ERROR(gpu_.CallForMemory(absl::StrCat("allocating ", bytes, " bytes on a GPU"),
                                          &Driver::cuMemAlloc, &address, bytes));
  } else {
    const std::string doing = absl::StrCat("pinning ", bytes, " bytes of the host's memory");
    void* host = nullptr;
    GW_RETURN_IF_ERROR(
        gpu_.Call(doing, &Driver::cuMemHostAlloc, &host, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    host_ = host;
    GW_RETURN_IF_ERROR(gpu_.Call(doing, &Driver::cuMemHostGetDevicePointer, &address, host, 0));
  }
  address_ = address;
  words_ = words;
  return absl::OkStatus();
}

void Buffer::Free() {
  if (host_ != nullptr) {
    gpu_.Call("unpinning memory", &Driver::cuMemFreeHost, host_).IgnoreError();
  } else if (address_ != 0) {
    gpu_.Call("freeing memory", &Driver::cuMemFree, address_).IgnoreError();
  }
  host_ = nullptr;
  address_ = 0;
  words_ = 0;
}

Module::~Module() {
  if (module_ == nullptr) return;
  gpu_.Call("unloading a kernel", &Driver::cuModuleUnload, module_).IgnoreError();
}

absl::Status Module::Load(const std::string& cubin) {
  return gpu_.CallForMemory("loading a kernel onto a GPU", &Driver::cuModuleLoadData, &module_,
                            cubin.data());
}

absl::StatusOr<Function> Module::Find(const char* name) const {
  constexpr char kDoing[] = "finding a kernel on a GPU";
  CUfunction handle = nullptr;
  int blocks = 0;
  GW_RETURN_IF_ERROR(
      gpu_.CallForMemory(kDoing, &Driver::cuModuleGetFunction, &handle, module_, name));
  GW_RETURN_IF_ERROR(gpu_.Call(kDoing, &Driver::cuOccupancyMaxActiveBlocksPerMultiprocessor,
                               &blocks, handle, kThreadsPerBlock, 0));
  return Function{handle, blocks * gpu_.device().compute_units};
}

Stream::~Stream() {
  if (stream_ == nullptr) return;
  gpu_.Call("destroying a stream", &Driver::cuStreamDestroy, stream_).IgnoreError();
}

absl::Status Stream::Open() {
  if (stream_ != nullptr) return absl::OkStatus();
  return gpu_.CallForMemory("creating a stream", &Driver::cuStreamCreate, &stream_,
                            CU_STREAM_NON_BLOCKING);
}

absl::Status Stream::Upload(CUdeviceptr to, const void* from, size_t words) {
  if (words == 0) return absl::OkStatus();
  busy_ = true;
  return gpu_.Call("copying to a GPU", &Driver::cuMemcpyHtoDAsync, to, from, words * sizeof(double),
                   stream_);
}

absl::Status Stream::Download(void* to, CUdeviceptr from, size_t words) {
  busy_ = true;
  return gpu_.Call("copying from a GPU", &Driver::cuMemcpyDtoHAsync, to, from,
                   words * sizeof(double), stream_);
}

absl::Status Stream::Clear(CUdeviceptr at, size_t words) {
  busy_ = true;
  return gpu_.Call("clearing a GPU's memory", &Driver::cuMemsetD8Async, at, 0,
                   words * sizeof(double), stream_);
}

absl::Status Stream::Launch(Function function, unsigned blocks_x, unsigned blocks_y,
                            std::span<uint64_t> arguments) {
  absl::InlinedVector<void*, 12> pointers;
  for (uint64_t& argument : arguments) pointers.push_back(&argument);
  busy_ = true;
  // The driver sets memory aside for the threads' stacks at a launch.
  return gpu_.CallForMemory("launching a kernel", &Driver::cuLaunchKernel, function.handle,
                            blocks_x, blocks_y, 1, kThreadsPerBlock, 1, 1, 0, stream_,
                            pointers.data(), nullptr);
}

absl::Status Stream::Finish() {
  if (!busy_) return absl::OkStatus();
  GW_RETURN_IF_ERROR(gpu_.Await(stream_));
  busy_ = false;
  return absl::OkStatus();
}

}  // namespace gradwire::backends::cuda
