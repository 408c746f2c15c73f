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

constexpr size_t kLargePage = 2 << 20;

// For the large pages that lie wholly within the range. A refusal costs only time or memory.
void Advise(void* start, size_t bytes, int advice) {
  if (std::align(kLargePage, kLargePage, start, bytes) == nullptr) return;
  madvise(start, bytes / kLargePage * kLargePage, advice);
}

}  // namespace

void Plane::Free::operator()(double* words) const { ::operator delete(words, kCacheLine); }

Plane::Plane(int64_t size)
    : size_(size),
      serial_(next_serial++),
      words_(static_cast<double*>(::operator new(Padded(size) * sizeof(double), kCacheLine))) {
  // Large pages make a pass over the plane miss the address cache far less.
  Advise(data(), size * sizeof(double), MADV_HUGEPAGE);
  std::fill(data() + size, data() + Padded(size), 0.0);
}

void Plane::Resize(int64_t size) {
  if (size == size_) return;
  Plane resized(size);
  // In pieces, each given back once it is copied, so that the plane is never in memory twice.
  constexpr int64_t kPieceWords = kLargePage / sizeof(double) * 2;
  const int64_t count = std::min(size, size_);
  for (int64_t first = 0; first < count; first += kPieceWords) {
    const int64_t end = std::min(first + kPieceWords, count);
    std::copy(data() + first, data() + end, resized.data() + first);
    Advise(data(), end * sizeof(double), MADV_DONTNEED);
  }
  *this = std::move(resized);
}

}  // namespace gradwire::backends
