// One GPU through the driver API, and the resources that live on it.
//
// A thread has one current context, and a call may arrive on any thread and use several GPUs, so
// everything here that needs its context enters it first.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/status_macros.h"
#include "server/backends/backend.h"
#include "server/backends/cuda/driver.h"

namespace gradwire::backends::cuda {

// Thread-safe. Must outlive all that is made from it.
class Gpu {
 public:
  // Those that are visible, yet to be opened. What keeps any from being found joins `trouble`.
  static std::vector<std::unique_ptr<Gpu>> FindAll(const Driver& driver,
                                                   std::vector<std::string>& trouble);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // Comes before any call, and does nothing the second time. It fails if other processes have left
  // too little memory to work in.
  absl::Status Open();

  // Calls one of the driver's functions in this GPU's context.
  template <typename Function, typename... Arguments>
  absl::Status Call(std::string_view doing, Function Driver::* function,
                    Arguments... arguments) const {
    GW_RETURN_IF_ERROR(Enter());
    return driver_.Check((driver_.*function)(arguments...), doing);
  }

  // The same for one that takes the GPU's memory. It tries again as long as room can be made, so
  // the caller must hold no lock.
  template <typename Function, typename... Arguments>
  absl::Status CallForMemory(std::string_view doing, Function Driver::* function,
                             Arguments... arguments) const {
    while (true) {
      absl::Status status = Call(doing, function, arguments...);
      if (!absl::IsResourceExhausted(status) || !make_room_ || !make_room_()) return status;
    }
  }
  // `make_room` returns whether it freed anything. No call may be running when it is set.
  void OnShortage(std::function<bool()> make_room) { make_room_ = std::move(make_room); }
  absl::StatusOr<uint64_t> FreeBytes() const;

  // After a failure nobody knows what is still running, so the GPU is not used again.
  absl::Status Await(CUstream stream) const;

  const Device& device() const { return device_; }
  std::string Label() const;  // Such as "GPU 0 (Tesla T4)".
  int architecture() const { return architecture_; }
  int driver_version() const { return driver_version_; }
  int64_t cache_bytes() const { return cache_bytes_; }  // Of the level that all threads share.
  // Multiply-adds a second, at its peak. Cards of one size differ in this by up to 32 times.
  double float64_rate() const { return float64_rate_; }
  double OperationsIn(std::chrono::duration<double> time) const {
    return float64_rate_ * time.count();
  }

 private:
  explicit Gpu(const Driver& driver) : driver_(driver) {}
  absl::Status Describe(int ordinal);
  absl::Status Enter() const;

  const Driver& driver_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  Device device_;
  int ordinal_ = 0, architecture_ = 0, driver_version_ = 0, cache_bytes_ = 0;
  double float64_rate_ = 0;
  std::function<bool()> make_room_;
};

// Words that a GPU can reach. Its addresses are null while it is empty.
class Buffer {
 public:
  enum Place { kDevice, kPinnedHost };

  explicit Buffer(const Gpu& gpu, Place place = kDevice) : gpu_(gpu), place_(place) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { Free(); }

  // Growing loses the contents, so no queued work may still need them.
  absl::Status Reserve(size_t words);

  size_t words() const { return words_; }
  CUdeviceptr at(size_t word = 0) const { return address_ + word * sizeof(double); }
  // If it is pinned. The host must keep off while queued work uses the buffer.
  double* host() const { return static_cast<double*>(host_); }

 private:
  void Free();

  const Gpu& gpu_;
  const Place place_;
  CUdeviceptr address_ = 0;
  void* host_ = nullptr;
  size_t words_ = 0;
};

struct Function {
  CUfunction handle = nullptr;
  int resident_blocks = 0;  // How many the whole GPU runs at once.
};

class Module {
 public:
  explicit Module(const Gpu& gpu) : gpu_(gpu) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  absl::Status Load(const std::string& cubin);
  absl::StatusOr<Function> Find(const char* name) const;

 private:
  const Gpu& gpu_;
  CUmodule module_ = nullptr;
};

// Work is queued in order, and is done only once Finish has returned.
class Stream {
 public:
  explicit Stream(const Gpu& gpu) : gpu_(gpu) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Comes before any work. It does nothing the second time.
  absl::Status Open();

  // The host's memory must stay as it is until Finish.
  absl::Status Upload(CUdeviceptr to, const void* from, size_t words);
  absl::Status Download(void* to, CUdeviceptr from, size_t words);
  absl::Status Clear(CUdeviceptr at, size_t words);
  absl::Status Launch(Function function, unsigned blocks_x, unsigned blocks_y,
                      std::span<uint64_t> arguments);
  absl::Status Finish();

 private:
  const Gpu& gpu_;
  CUstream stream_ = nullptr;
  bool busy_ = false;
};

}  // namespace gradwire::backends::cuda
