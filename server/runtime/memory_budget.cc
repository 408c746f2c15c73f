#include "server/runtime/memory_budget.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "server/backends/plane.h"

namespace gradwire::runtime {
namespace {

double Mebibytes(double bytes) { return bytes / (1 << 20); }

}  // namespace

uint64_t MemoryBudget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

absl::Status Reservation::Resize(uint64_t rows, uint64_t planes) {
  // In floating point, which is exact for any size that fits and cannot wrap for the rest.
  constexpr double kPadding = backends::kPlanePadding;
  constexpr double kLeastRows = 64;  // What a plane's records take, however empty it is.
  const double bytes =
      std::max(std::ceil(rows / kPadding) * kPadding, kLeastRows) * planes * sizeof(double);
  if (bytes > budget_.capacity_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("the dataset needs %.1f MiB, but the server has %.1f MiB for all datasets",
                        Mebibytes(bytes), Mebibytes(budget_.capacity_)));
  }
  const std::lock_guard lock(budget_.mutex_);
  const uint64_t others = budget_.used_ - bytes_;
  if (others + bytes > budget_.capacity_) {
    return Overloaded(absl::StrFormat(
        "the dataset needs %.1f MiB, but other datasets hold %.1f of the server's %.1f MiB: "
        "release one, or wait",
        Mebibytes(bytes), Mebibytes(others), Mebibytes(budget_.capacity_)));
  }
  bytes_ = static_cast<uint64_t>(bytes);
  budget_.used_ = others + bytes_;
  return absl::OkStatus();
}

}  // namespace gradwire::runtime
