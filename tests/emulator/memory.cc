#include "tests/emulator/memory.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/emulator/reject.h"

namespace gradwire::emulator {
namespace {

// Keeps a small overrun of one allocation from landing in the next.
constexpr size_t kGap = 1 << 16;
constexpr int kMapping = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void Protect(char* bytes, size_t size, int protection) {
  if (mprotect(bytes, size, protection) == 0) return;
  std::perror("emulated CUDA: mprotect");
  std::abort();
}

}  // namespace

DeviceMemory::~DeviceMemory() {
  while (!allocations_.empty())
    Free(allocations_.begin()->first, allocations_.begin()->second.pinned);
}

CUresult DeviceMemory::Allocate(size_t size, CUdeviceptr& address, bool pinned) {
  if (size == 0) return Reject(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
  if (!pinned && size > capacity_ - used_) {
    return Reject(CUDA_ERROR_OUT_OF_MEMORY, size, " bytes asked for, ", capacity_ - used_, " free");
  }
  void* bytes = mmap(nullptr, size + kGap, PROT_NONE, kMapping, -1, 0);
  if (bytes == MAP_FAILED) return Reject(CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory left");
  address = reinterpret_cast<CUdeviceptr>(bytes);
  allocations_[address] = {static_cast<char*>(bytes), size, pinned};
  if (!pinned) used_ += size;
  std::memset(Unlock(address, size), kPoison, size);
  LockAll();
  return CUDA_SUCCESS;
}

CUresult DeviceMemory::Free(CUdeviceptr address, bool pinned) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.pinned != pinned) {
    return Reject(CUDA_ERROR_INVALID_VALUE, "no live allocation starts at 0x", std::hex, address);
  }
  // Mapping over the pages returns them to the system and keeps the addresses taken.
  const Allocation& freed = found->second;
  if (mmap(freed.bytes, freed.size, PROT_NONE, kMapping | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return Reject(CUDA_ERROR_OUT_OF_MEMORY, "the host has no mappings left");
  }
  if (!pinned) used_ -= freed.size;
  allocations_.erase(found);
  return CUDA_SUCCESS;
}

bool DeviceMemory::IsPinned(const void* host, size_t size) {
  const Allocation* allocation = Find(reinterpret_cast<CUdeviceptr>(host), size);
  return allocation != nullptr && allocation->pinned;
}

void* DeviceMemory::Unlock(CUdeviceptr address, size_t size) {
  Allocation* allocation = Find(address, size);
  if (allocation == nullptr) return nullptr;
  if (!allocation->unlocked) {
    Protect(allocation->bytes, allocation->size, PROT_READ | PROT_WRITE);
    allocation->unlocked = true;
    if (!allocation->pinned) unlocked_.push_back(allocation);
  }
  return allocation->bytes + (address - reinterpret_cast<CUdeviceptr>(allocation->bytes));
}

void DeviceMemory::LockAll() {
  for (Allocation* allocation : unlocked_) {
    Protect(allocation->bytes, allocation->size, PROT_NONE);
    allocation->unlocked = false;
  }
  unlocked_.clear();
}

DeviceMemory::Allocation* DeviceMemory::Find(CUdeviceptr address, size_t size) {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  auto& [start, allocation] = *--after;
  const bool inside = size <= allocation.size && address - start <= allocation.size - size;
  return inside ? &allocation : nullptr;
}

}  // namespace gradwire::emulator
