#include "server/backends/cuda/gpu.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "server/backends/cuda/emit_cuda.h"

// Destructors drop their errors. One that matters stays with the driver, whose health then fails.

namespace gradwire::backends::cuda {

absl::StatusOr<std::vector<std::unique_ptr<Gpu>>> Gpu::OpenAll(const Driver& driver) {
  const CUresult started = driver.cuInit(0);
  int count = 0;
  if (started != CUDA_ERROR_NO_DEVICE) {
    GW_RETURN_IF_ERROR(driver.Check(started, "starting the NVIDIA driver"));
    GW_RETURN_IF_ERROR(driver.Check(driver.cuDeviceGetCount(&count), "counting GPUs"));
  }
  if (count == 0) return absl::FailedPreconditionError("the NVIDIA driver sees no GPU");

  std::vector<std::unique_ptr<Gpu>> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    std::unique_ptr<Gpu> gpu(new Gpu(driver));
    GW_RETURN_IF_ERROR(gpu->Describe(ordinal));
    if (ordinal > 0 && (gpu->device_.name != gpus[0]->device_.name ||
                        gpu->device_.compute_units != gpus[0]->device_.compute_units)) {
      continue;
    }
    GW_RETURN_IF_ERROR(driver.Check(driver.cuDevicePrimaryCtxRetain(&gpu->context_, gpu->handle_),
                                    absl::StrCat("opening GPU ", ordinal)));
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

absl::Status Gpu::Describe(int ordinal) {
  GW_RETURN_IF_ERROR(driver_.Check(driver_.cuDeviceGet(&handle_, ordinal), "finding a GPU"));
  char name[256] = {};
  size_t memory = 0;
  int major = 0;
  int minor = 0;
  const auto attribute = [&](int& value, CUdevice_attribute which) {
    return driver_.cuDeviceGetAttribute(&value, which, handle_);
  };
  for (const CUresult result :
       {driver_.cuDeviceGetName(name, sizeof(name) - 1, handle_),
        driver_.cuDeviceTotalMem(&memory, handle_),
        attribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        attribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        attribute(device_.compute_units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)}) {
    GW_RETURN_IF_ERROR(driver_.Check(result, "reading a GPU's properties"));
  }
  architecture_ = 10 * major + minor;
  device_.name = name;
  device_.target = absl::StrCat("sm_", architecture_);
  device_.memory_bytes = memory;
  return absl::OkStatus();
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
  return driver_.Check(driver_.cuStreamSynchronize(stream), "running a kernel", /*vital=*/true);
}

absl::Status Buffer::Reserve(size_t words) {
  if (words <= words_) return absl::OkStatus();
  Free();
  const size_t bytes = words * sizeof(double);
  CUdeviceptr address = 0;
  if (place_ == kDevice) {
    GW_RETURN_IF_ERROR(gpu_.Call(absl::StrCat("allocating ", bytes, " bytes on a GPU"),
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
  return gpu_.Call("loading a kernel onto a GPU", &Driver::cuModuleLoadData, &module_,
                   cubin.data());
}

absl::StatusOr<Function> Module::Find(const char* name) const {
  constexpr char kDoing[] = "finding a kernel on a GPU";
  CUfunction handle = nullptr;
  int blocks = 0;
  GW_RETURN_IF_ERROR(gpu_.Call(kDoing, &Driver::cuModuleGetFunction, &handle, module_, name));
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
  return gpu_.Call("creating a stream", &Driver::cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
}

absl::Status Stream::Upload(CUdeviceptr to, const void* from, size_t words) {
  if (words == 0) return absl::OkStatus();
  busy_ = true;
  return gpu_.Call("copying to a GPU", &Driver::cuMemcpyHtoDAsync, to, from, words * sizeof(double),
                   stream_);
}

absl::Status Stream::Launch(Function function, unsigned blocks_x, unsigned blocks_y,
                            std::span<uint64_t> arguments) {
  absl::InlinedVector<void*, 12> pointers;
  for (uint64_t& argument : arguments) pointers.push_back(&argument);
  busy_ = true;
  return gpu_.Call("launching a kernel", &Driver::cuLaunchKernel, function.handle, blocks_x,
                   blocks_y, 1, kThreadsPerBlock, 1, 1, 0, stream_, pointers.data(), nullptr);
}

absl::Status Stream::Finish() {
  if (!busy_) return absl::OkStatus();
  GW_RETURN_IF_ERROR(gpu_.Await(stream_));
  busy_ = false;
  return absl::OkStatus();
}

}  // namespace gradwire::backends::cuda
