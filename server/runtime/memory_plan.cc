#include "server/runtime/memory_plan.h"

#include <algorithm>

namespace gradwire::runtime {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;

// The code of the server and of LLVM, and the data of an idle server.
constexpr uint64_t kIdleBytes = 80 * kMebibyte;
// A call's thread, and the batch and the small items that no cap counts.
constexpr uint64_t kOpenCallBytes = 3 * kMebibyte / 2;
// There is one open call for each of these in the whole, within bounds.
constexpr uint64_t kBytesPerOpenCall = 16 * kMebibyte;
constexpr uint64_t kFewestOpenCalls = 16, kMostOpenCalls = 1024;
constexpr uint64_t kLeastNetworkBytes = 16 * kMebibyte;  // Room for a few batches of events.

}  // namespace

MemoryPlan PlanMemory(uint64_t whole) {
  const uint64_t open_calls =
      std::clamp(whole / kBytesPerOpenCall, kFewestOpenCalls, kMostOpenCalls);
  const uint64_t network = std::max(whole / 16, kLeastNetworkBytes), slack = whole / 32;
  const uint64_t set_aside = kIdleBytes + open_calls * kOpenCallBytes + network + slack;
  // A server that is too small even for that still gets caps that something fits in.
  const uint64_t rest = whole - std::min(set_aside, whole / 4 * 3);
  const auto percent = [&](uint64_t share) {
    return std::max(rest / 100 * share / kMebibyte, uint64_t{1}) * kMebibyte;
  };
  // Three stop growing where more would be of no use, and the stored columns get what is left.
  MemoryPlan plan{.whole = whole,
                  .datasets = percent(48),
                  .compiles = std::min(percent(16), 16'384 * kMebibyte),
                  .calls = percent(13),
                  .network = network,
                  .kernel_cache = std::min(percent(4), 1024 * kMebibyte),
                  .tenant_records = std::min(percent(1), 256 * kMebibyte),
                  .open_calls = static_cast<uint32_t>(open_calls)};
  const uint64_t dealt =
      plan.datasets + plan.compiles + plan.calls + plan.kernel_cache + 2 * plan.tenant_records;
  plan.stored_columns = rest - std::min(dealt, rest);
  return plan;
}

}  // namespace gradwire::runtime
