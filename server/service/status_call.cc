#include "server/service/calls.h"

namespace gradwire::service {
namespace {

void WriteMemory(const runtime::Runtime& runtime, v1::MemoryStatus& out) {
  out.set_dataset_count(runtime.datasets.size());
  out.set_dataset_bytes(runtime.dataset_memory.used());
  out.set_dataset_capacity_bytes(runtime.dataset_memory.capacity());
  out.set_stored_column_bytes(runtime.stored_columns.bytes());
  out.set_stored_column_capacity_bytes(runtime.stored_columns.capacity());
}

void WriteCache(const runtime::KernelCache::Counts& counts, v1::CacheStatus& out) {
  out.set_compiles(counts.compiles);
  out.set_memory_hits(counts.memory_hits);
  out.set_disk_hits(counts.disk_hits);
  out.set_damaged_entries(counts.damaged_entries);
  out.set_memory_bytes(counts.memory_bytes);
  out.set_memory_capacity_bytes(counts.memory_capacity);
  out.set_disk_bytes(counts.disk_bytes);
  out.set_disk_capacity_bytes(counts.disk_capacity);
}

void WriteLimits(const runtime::Runtime& runtime,
                 google::protobuf::Map<std::string, uint64_t>& out) {
  const ir::Limits& limits = runtime.limits;
  out["values"] = limits.values;
  out["operations"] = limits.operations;
  out["parameters"] = limits.parameters;
  out["column_parts"] = limits.column_parts;
  out["matrix_side"] = limits.matrix_side;
  out["vector_length"] = limits.vector_length;
  out["name_bytes"] = limits.name_bytes;
  out["message_bytes"] = kMostMessageBytes;
  out["terms"] = kMostTerms;
  out["holders"] = runtime::DatasetStore::kMostHolders;
  out["idle_seconds"] = runtime.datasets.longest_idle().count();
}

}  // namespace

absl::Status Handle(const Call& call, const v1::StatusRequest&, v1::StatusResponse& response) {
  runtime::Runtime& runtime = call.runtime;
  runtime.datasets.DropExpired();
  response.set_version(GRADWIRE_VERSION);
  response.set_backend(runtime.backend.name());
  response.set_backend_reason(call.backend_reason);

  const backends::Device device = runtime.backend.device();
  for (int k = 0; k < device.count; ++k) {
    v1::Device& out = *response.add_devices();
    out.set_name(device.name);
    out.set_target(device.target);
    out.set_compute_units(device.compute_units);
    out.set_memory_bytes(device.memory_bytes);
  }

  WriteMemory(runtime, *response.mutable_memory());
  WriteCache(runtime.kernels.counts(), *response.mutable_cache());
  WriteLimits(runtime, *response.mutable_limits());
  for (const char* feature : {"add_columns", "bootstrap", "gradient", "moments", "reweight",
                              "select", "sum_stream", "supplied_inputs"}) {
    response.add_features(feature);
  }
  if (runtime.backend.has_hessians()) response.add_features("hessian");
  return absl::OkStatus();
}

}  // namespace gradwire::service
