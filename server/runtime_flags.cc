#include "server/runtime_flags.h"

#include <cstdlib>
#include <string>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "server/backends/host.h"

ABSL_FLAG(std::string, cache_dir, "",
          "The folder for compiled code. Empty: $GRADWIRE_CACHE_DIR, or else gradwire in "
          "$XDG_CACHE_HOME or ~/.cache");
ABSL_FLAG(uint32_t, cache_disk_mib, 2048, "The most compiled code to keep on disk. 0: none");
ABSL_FLAG(uint32_t, cache_memory_mib, 1024, "The most kernels and code to keep in memory");
ABSL_FLAG(uint32_t, dataset_memory_mib, 0, "Memory for datasets. 0: half of the memory allowed");
ABSL_FLAG(uint32_t, stored_column_mib, 0,
          "Memory for event-only values. 0: a quarter of the memory allowed, or three quarters of "
          "the GPUs'");
ABSL_FLAG(uint32_t, idle_seconds, 3600, "The longest that an unused hold keeps a dataset");
ABSL_FLAG(uint32_t, compile_seconds, 300, "The longest that one compile may take");
ABSL_FLAG(uint32_t, compile_memory_mib, 8192, "The address space of one compile. 0: no limit");

namespace gradwire {
namespace {

uint64_t Bytes(const absl::Flag<uint32_t>& mebibytes, uint64_t if_zero = 0) {
  const uint64_t value = absl::GetFlag(mebibytes);
  return value == 0 ? if_zero : value << 20;
}

std::string CacheFolder() {
  if (std::string folder = absl::GetFlag(FLAGS_cache_dir); !folder.empty()) return folder;
  constexpr std::pair<const char*, const char*> kPlaces[] = {
      {"GRADWIRE_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/gradwire"}, {"HOME", "/.cache/gradwire"}};
  for (const auto& [variable, below] : kPlaces) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + below;
  }
  return "";
}

}  // namespace

absl::StatusOr<runtime::Runtime::Options> RuntimeOptions(const backends::Device& device) {
  for (const auto* flag : {&FLAGS_cache_memory_mib, &FLAGS_idle_seconds, &FLAGS_compile_seconds}) {
    if (absl::GetFlag(*flag) == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("--", absl::GetFlagReflectionHandle(*flag).Name(), " must be at least 1"));
    }
  }
  const uint64_t memory = backends::AllowedMemoryBytes();
  const uint64_t on_gpus = device.memory_bytes * device.count;
  const uint64_t stored = on_gpus > 0 ? on_gpus / 4 * 3 : memory / 4;
  return runtime::Runtime::Options{
      .cache = {.memory_bytes = Bytes(FLAGS_cache_memory_mib),
                .folder = CacheFolder(),
                .disk_bytes = Bytes(FLAGS_cache_disk_mib),
                .compile_limits = {std::chrono::seconds(absl::GetFlag(FLAGS_compile_seconds)),
                                   Bytes(FLAGS_compile_memory_mib)}},
      .dataset_bytes = Bytes(FLAGS_dataset_memory_mib, memory / 2),
      .stored_column_bytes = Bytes(FLAGS_stored_column_mib, stored),
      .longest_idle = std::chrono::seconds(absl::GetFlag(FLAGS_idle_seconds))};
}

}  // namespace gradwire
