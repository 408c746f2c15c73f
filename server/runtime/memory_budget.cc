#include "server/runtime/memory_budget.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/backends/plane.h"

namespace gradwire::runtime {

std::string InMebibytes(double bytes) { return absl::StrFormat("%.1f MiB", bytes / (1 << 20)); }

uint64_t MemoryBudget::Share::used() const {
  const std::lock_guard lock(whole_.mutex_);
  return used_;
}

MemoryBudget::Share& MemoryBudget::Of(const std::string& tenant) {
  const uint64_t by_default = tenant.empty() ? capacity() : capacity() / 2;
  const uint64_t bytes =
      options_.tenant_bytes == 0 ? by_default : std::min(options_.tenant_bytes, capacity());
  const std::lock_guard lock(mutex_);
  return shares_.try_emplace(tenant, *this, bytes).first->second;
}

uint64_t MemoryBudget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

absl::Status Reservation::Resize(uint64_t rows, uint64_t planes) {
  constexpr double kPadding = backends::kPlanePadding;
  constexpr double kLeastRows = 64;  // What a plane's records take, however empty it is.
  return ResizeBytes(std::max(std::ceil(rows / kPadding) * kPadding, kLeastRows) * planes *
                     sizeof(double));
}

absl::Status Reservation::ResizeBytes(double bytes) {
  MemoryBudget& whole = share_.whole_;
  const MemoryBudget::Options& options = whole.options_;
  if (bytes <= options.uncounted_bytes) bytes = 0;
  if (bytes == bytes_) return absl::OkStatus();

  const auto needs = [&] { return absl::StrCat(options.user, " needs ", InMebibytes(bytes)); };
  const auto limit = [&](uint64_t capacity) {
    return absl::StrCat(InMebibytes(capacity), " (--", capacity < options.bytes ? "tenant_" : "",
                        options.flag, ")");
  };
  if (bytes > share_.capacity_) {
    return absl::ResourceExhaustedError(
        absl::StrCat(needs(), ", but the limit is ", limit(share_.capacity_)));
  }
  const auto wanted = static_cast<uint64_t>(bytes);
  const std::lock_guard lock(whole.mutex_);
  const uint64_t own = share_.used_ - bytes_, all = whole.used_ - bytes_;
  if (own + wanted > share_.capacity_) {
    return Overloaded(absl::StrCat(needs(), ", but you already hold ", InMebibytes(own),
                                   " of the limit of ", limit(share_.capacity_),
                                   ": release some, or wait"));
  }
  if (all + wanted > options.bytes) {
    return Overloaded(absl::StrCat(needs(), ", but less is free of the server's limit of ",
                                   limit(options.bytes), ": release some, or wait"));
  }
  bytes_ = wanted;
  share_.used_ = own + wanted;
  whole.used_ = all + wanted;
  return absl::OkStatus();
}

}  // namespace gradwire::runtime
