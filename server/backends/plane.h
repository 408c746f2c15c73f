// Events in memory: one array for each part of each column.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace gradwire::backends {

// Planes are padded to a multiple of this, so that vector code needs no loop for the remainder.
inline constexpr int64_t kPlanePadding = 16;

constexpr int64_t CeilDiv(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t Padded(int64_t count) { return CeilDiv(count, kPlanePadding) * kPlanePadding; }

// One 8-byte word an event: a real, or the bits of an int, or those of the int 0 or 1 for a bool.
// The words start undefined, and the padding as zeros.
class Plane {
 public:
  explicit Plane(int64_t size);

  // Keeps the words that fit, and gives the plane a new serial.
  void Resize(int64_t size);

  int64_t size() const { return size_; }
  double* data() { return words_.get(); }
  const double* data() const { return words_.get(); }

  // Unique in this process, unlike an address, so a device can tell which planes it has copied.
  uint64_t serial() const { return serial_; }

 private:
  struct Free {
    void operator()(double* words) const;
  };

  int64_t size_;
  uint64_t serial_;
  std::unique_ptr<double, Free> words_;
};

using SharedPlane = std::shared_ptr<const Plane>;

// Events as one kernel reads them.
struct Events {
  int64_t count = 0;
  std::vector<SharedPlane> planes;  // The parts of each input, in slot order.
  SharedPlane weights;              // Null if all are 1.
  bool has_zero_weight = true;      // False only if it is known that none is 0.
};

}  // namespace gradwire::backends
