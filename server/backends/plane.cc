#include "server/backends/plane.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

namespace gradwire::backends {
namespace {

constexpr std::align_val_t kCacheLine{64};

std::atomic<uint64_t> next_serial = 0;

// They make a pass over the plane miss the address cache far less. A refusal costs only that.
void AskForLargePages(void* start, size_t bytes) {
  constexpr size_t kLargePage = 2 << 20;
  if (std::align(kLargePage, kLargePage, start, bytes) == nullptr) return;
  madvise(start, bytes / kLargePage * kLargePage, MADV_HUGEPAGE);
}

}  // namespace

void Plane::Free::operator()(double* words) const { ::operator delete(words, kCacheLine); }

Plane::Plane(int64_t size)
    : size_(size),
      serial_(next_serial++),
      words_(static_cast<double*>(::operator new(Padded(size) * sizeof(double), kCacheLine))) {
  AskForLargePages(data(), size * sizeof(double));
  std::fill(data() + size, data() + Padded(size), 0.0);
}

void Plane::Resize(int64_t size) {
  if (size == size_) return;
  Plane resized(size);
  std::copy_n(data(), std::min(size, size_), resized.data());
  *this = std::move(resized);
}

}  // namespace gradwire::backends
