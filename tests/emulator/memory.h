#pragma once

#include <cuda.h>

#include <cstddef>
#include <map>
#include <vector>

namespace gradwire::emulator {

// Every byte set: a NaN, a negative count and a wild pointer at once.
inline constexpr int kPoison = 0xff;

// One device's memory. Not thread-safe.
//
// A device pointer is a host address whose pages stay locked except between Unlock and LockAll, so
// host code that follows one crashes. No address is used twice, so a stale pointer stays wrong.
class DeviceMemory {
 public:
  explicit DeviceMemory(size_t capacity) : capacity_(capacity) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  // Pinned memory is the host's: it is never locked, and takes none of the capacity.
  CUresult Allocate(size_t size, CUdeviceptr& address, bool pinned);
  CUresult Free(CUdeviceptr address, bool pinned);
  size_t free_bytes() const { return capacity_ - used_; }
  bool IsPinned(const void* host, size_t size);

  // Whether one allocation holds the whole range.
  bool Holds(CUdeviceptr address, size_t size) { return Find(address, size) != nullptr; }

  // The range as the host can use it until LockAll, or null if no allocation holds it.
  void* Unlock(CUdeviceptr address, size_t size);
  void LockAll();

 private:
  struct Allocation {
    char* bytes;
    size_t size;
    bool pinned;
    bool unlocked = false;
  };

  Allocation* Find(CUdeviceptr address, size_t size);

  const size_t capacity_;
  size_t used_ = 0;
  std::map<CUdeviceptr, Allocation> allocations_;
  std::vector<Allocation*> unlocked_;
};

}  // namespace gradwire::emulator
