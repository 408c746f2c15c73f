#include "server/runtime_flags.h"

#include <cstdlib>
#include <string>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "gradwire/status_macros.h"
#include "server/backends/host.h"

namespace {

constexpr gradwire::ir::Limits kKernel;
constexpr gradwire::runtime::CallLimits kCall;
constexpr gradwire::runtime::HoldLimits kHolds;

}  // namespace

ABSL_FLAG(uint32_t, memory_mib, 0,
          "The memory of the server and its compilers, which all other caps take their shares of. "
          "0: the machine's, or the control group's limit");

ABSL_FLAG(std::string, cache_dir, "",
          "The folder for compiled code. Empty: $GRADWIRE_CACHE_DIR, or else gradwire in "
          "$XDG_CACHE_HOME or ~/.cache");
ABSL_FLAG(uint32_t, cache_disk_mib, 2048, "The most compiled code to keep on disk. 0: none");
ABSL_FLAG(uint32_t, cache_memory_mib, 0, "Memory for kernels and their code. 0: its share");
ABSL_FLAG(
    uint32_t, stored_column_mib, 0,
    "Memory for event-only values. 0: its share, or three quarters of what is free on the GPUs");
ABSL_FLAG(
    uint32_t, host_column_mib, 0,
    "On a GPU server, the host's memory for bootstrap weights, row numbers and Gram matrices. "
    "0: the share of the stored columns");

ABSL_FLAG(uint32_t, dataset_memory_mib, 0, "Memory for datasets. 0: its share");
ABSL_FLAG(uint32_t, tenant_dataset_memory_mib, 0,
          "Memory for one tenant's datasets. 0: half of --dataset_memory_mib, or all of it on a "
          "server that does not authenticate");
ABSL_FLAG(uint32_t, dataset_record_mib, 0,
          "Memory for one tenant's lists of datasets, columns and holders. 0: its share");
ABSL_FLAG(uint32_t, max_holders, kHolds.holders, "The most holders of one dataset");
ABSL_FLAG(uint32_t, idle_seconds, kHolds.idle.count(),
          "The longest that a hold lasts if it is neither used nor renewed");
ABSL_FLAG(uint32_t, upload_idle_seconds, kHolds.upload_idle.count(),
          "The longest that a silent upload keeps its memory");

ABSL_FLAG(uint32_t, call_memory_mib, 0,
          "Memory for the requests, results and partial sums of running calls. 0: its share");
ABSL_FLAG(uint32_t, tenant_call_memory_mib, 0,
          "The same for one tenant. 0: half of --call_memory_mib, or all of it on a server that "
          "does not authenticate");
ABSL_FLAG(uint32_t, max_points, kCall.points, "The most points in one call");
ABSL_FLAG(uint32_t, max_terms, kCall.terms, "The most terms in one sum");
ABSL_FLAG(uint32_t, max_result_mib, kCall.result_bytes >> 20, "The largest response to a sum");
ABSL_FLAG(uint32_t, max_moment_parameters, kCall.moment_parameters,
          "The most free parameters of a kernel whose moments are summed");
ABSL_FLAG(uint32_t, max_fits, kCall.fits, "The most fits in one call");
ABSL_FLAG(uint32_t, max_fit_parameters, kCall.fit_parameters, "The most free parameters of a fit");

ABSL_FLAG(uint32_t, compile_seconds, 300, "The longest that one compile may take");
ABSL_FLAG(int32_t, compile_memory_mib, -1,
          "Memory for all running compiles. -1: its share. 0: no limit");
ABSL_FLAG(uint32_t, max_values, kKernel.values, "The most values in a kernel");
ABSL_FLAG(uint32_t, max_operations, kKernel.operations,
          "The most real operations that a kernel's values expand to");
ABSL_FLAG(uint32_t, max_parameters, kKernel.parameters, "The most parameters of a kernel");
ABSL_FLAG(uint32_t, max_column_parts, kKernel.column_parts,
          "The most numbers an event, in a kernel's inputs or outputs or in an upload");
ABSL_FLAG(uint32_t, max_matrix_side, kKernel.matrix_side, "The most rows or columns of a matrix");
ABSL_FLAG(uint32_t, max_vector_length, kKernel.vector_length, "The most elements of a vector");
ABSL_FLAG(uint32_t, max_name_bytes, kKernel.name_bytes,
          "The longest name of a column or parameter");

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

// The upper bounds keep counts of nodes and of words within their types, and a response within
// what protobuf can encode.
absl::Status CheckRanges() {
  constexpr uint32_t kAny = UINT32_MAX;
  const std::pair<const absl::Flag<uint32_t>*, uint32_t> bounds[] = {
      {&FLAGS_max_holders, kAny},
      {&FLAGS_idle_seconds, kAny},
      {&FLAGS_upload_idle_seconds, kAny},
      {&FLAGS_max_points, kAny},
      {&FLAGS_max_terms, kAny},
      {&FLAGS_max_result_mib, 2000},
      {&FLAGS_max_moment_parameters, 32'768},
      {&FLAGS_max_fits, kAny},
      {&FLAGS_max_fit_parameters, kCall.fit_parameters},
      {&FLAGS_compile_seconds, kAny},
      {&FLAGS_max_values, 50'000'000},
      {&FLAGS_max_operations, 50'000'000},
      {&FLAGS_max_parameters, 1'000'000},
      {&FLAGS_max_column_parts, 1 << 22},
      {&FLAGS_max_matrix_side, 1024},
      {&FLAGS_max_vector_length, 1 << 20},
      {&FLAGS_max_name_bytes, 1 << 16}};
  for (const auto& [flag, most] : bounds) {
    if (const uint32_t value = absl::GetFlag(*flag); value == 0 || value > most) {
      return absl::InvalidArgumentError(
          absl::StrCat("--", absl::GetFlagReflectionHandle(*flag).Name(), " must be ",
                       value == 0 ? "at least 1" : absl::StrCat("at most ", most)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

runtime::MemoryPlan PlannedMemory() {
  return runtime::PlanMemory(Bytes(FLAGS_memory_mib, backends::AllowedMemoryBytes()));
}

absl::StatusOr<runtime::Runtime::Options> RuntimeOptions(const backends::Device& device) {
  GW_RETURN_IF_ERROR(CheckRanges());
  const runtime::MemoryPlan plan = PlannedMemory();
  const int64_t compile_mib = absl::GetFlag(FLAGS_compile_memory_mib);
  const uint64_t stored =
      device.memory_bytes > 0 ? device.free_bytes * device.count / 4 * 3 : plan.stored_columns;
  return runtime::Runtime::Options{
      .cache = {.memory_bytes = Bytes(FLAGS_cache_memory_mib, plan.kernel_cache),
                .folder = CacheFolder(),
                .disk_bytes = Bytes(FLAGS_cache_disk_mib),
                .compile_limits = {std::chrono::seconds(absl::GetFlag(FLAGS_compile_seconds)),
                                   compile_mib < 0 ? plan.compiles
                                                   : static_cast<uint64_t>(compile_mib) << 20}},
      .dataset_bytes = Bytes(FLAGS_dataset_memory_mib, plan.datasets),
      .tenant_dataset_bytes = Bytes(FLAGS_tenant_dataset_memory_mib),
      .call_bytes = Bytes(FLAGS_call_memory_mib, plan.calls),
      .tenant_call_bytes = Bytes(FLAGS_tenant_call_memory_mib),
      .stored_column_bytes = Bytes(FLAGS_stored_column_mib, stored),
      .host_column_bytes = Bytes(FLAGS_host_column_mib, plan.stored_columns),
      .holds = {.idle = std::chrono::seconds(absl::GetFlag(FLAGS_idle_seconds)),
                .upload_idle = std::chrono::seconds(absl::GetFlag(FLAGS_upload_idle_seconds)),
                .holders = absl::GetFlag(FLAGS_max_holders),
                .record_bytes = Bytes(FLAGS_dataset_record_mib, plan.tenant_records)},
      .limits = {.values = absl::GetFlag(FLAGS_max_values),
                 .operations = absl::GetFlag(FLAGS_max_operations),
                 .parameters = absl::GetFlag(FLAGS_max_parameters),
                 .column_parts = absl::GetFlag(FLAGS_max_column_parts),
                 .matrix_side = absl::GetFlag(FLAGS_max_matrix_side),
                 .vector_length = absl::GetFlag(FLAGS_max_vector_length),
                 .name_bytes = absl::GetFlag(FLAGS_max_name_bytes)},
      .call_limits = {.points = absl::GetFlag(FLAGS_max_points),
                      .terms = absl::GetFlag(FLAGS_max_terms),
                      .result_bytes = Bytes(FLAGS_max_result_mib),
                      .moment_parameters = absl::GetFlag(FLAGS_max_moment_parameters),
                      .fits = absl::GetFlag(FLAGS_max_fits),
                      .fit_parameters = absl::GetFlag(FLAGS_max_fit_parameters)}};
}

}  // namespace gradwire
