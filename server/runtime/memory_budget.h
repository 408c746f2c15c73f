// Counts the memory of datasets, so that one too many is refused before it is allocated.

#pragma once

#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "server/runtime/overload.h"

namespace gradwire::runtime {

// Thread-safe. Must outlive its reservations.
class MemoryBudget {
 public:
  explicit MemoryBudget(uint64_t capacity) : capacity_(capacity) {}

  uint64_t capacity() const { return capacity_; }
  uint64_t used() const;

 private:
  friend class Reservation;

  const uint64_t capacity_;
  mutable std::mutex mutex_;
  uint64_t used_ = 0;
};

// A share of a budget, given back on destruction.
class Reservation {
 public:
  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { Resize(0, 0).IgnoreError(); }

  // Holds `planes` padded planes of `rows` events, or fails with RESOURCE_EXHAUSTED and holds what
  // it held. Any size may be asked for.
  absl::Status Resize(uint64_t rows, uint64_t planes);

  MemoryBudget& budget() const { return budget_; }

 private:
  MemoryBudget& budget_;
  uint64_t bytes_ = 0;
};

}  // namespace gradwire::runtime
