#include "server/service/calls.h"

namespace gradwire::service {
namespace {

void WriteMemory(runtime::Runtime& runtime, const std::string& tenant, v1::MemoryStatus& out) {
  const runtime::MemoryBudget::Share& share = runtime.dataset_memory.Of(tenant);
  out.set_dataset_count(runtime.datasets.size(tenant));
  out.set_dataset_bytes(share.used());
  out.set_dataset_capacity_bytes(share.capacity());
  out.set_stored_column_bytes(runtime.stored_columns.bytes(tenant));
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

void WriteLimits(const Call& call, google::protobuf::Map<std::string, uint64_t>& out) {
  runtime::Runtime& runtime = call.runtime;
  const ir::Limits& limits = runtime.limits;
  out["values"] = limits.values;
  out["operations"] = limits.operations;
  out["parameters"] = limits.parameters;
  out["column_parts"] = limits.column_parts;
  out["matrix_side"] = limits.matrix_side;
  out["vector_length"] = limits.vector_length;
  out["name_bytes"] = limits.name_bytes;

  out["points"] = runtime.call_limits.points;
  out["terms"] = runtime.call_limits.terms;
  out["result_bytes"] = runtime.call_limits.result_bytes;
  out["moment_parameters"] = runtime.call_limits.moment_parameters;
  out["fits"] = runtime.call_limits.fits;
  out["fit_parameters"] = runtime.call_limits.fit_parameters;
  out["call_memory_bytes"] = runtime.call_memory.capacity();
  out["tenant_call_memory_bytes"] = runtime.call_memory.Of(call.caller.tenant).capacity();

  const runtime::CompileLimits& compile = runtime.kernels.compile_limits();
  out["compile_seconds"] = std::chrono::ceil<std::chrono::seconds>(compile.time).count();
  out["compile_memory_bytes"] = compile.memory_bytes;

  const runtime::HoldLimits& holds = runtime.datasets.limits();
  out["dataset_memory_bytes"] = runtime.dataset_memory.capacity();
  out["tenant_dataset_memory_bytes"] = runtime.dataset_memory.Of(call.caller.tenant).capacity();
  out["dataset_record_bytes"] = holds.record_bytes;
  out["holders"] = holds.holders;
  out["idle_seconds"] = holds.idle.count();
  out["upload_idle_seconds"] = holds.upload_idle.count();

  if (call.admission_limits == nullptr) return;
  for (const auto& [name, limit] : *call.admission_limits) out[name] = limit;
}

}  // namespace

absl::Status Handle(const Call& call, const v1::StatusRequest&, v1::StatusResponse& response) {
  runtime::Runtime& runtime = call.runtime;
  runtime.datasets.DropExpired();
  response.set_tenant(call.caller.tenant);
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

  WriteMemory(runtime, call.caller.tenant, *response.mutable_memory());
  WriteCache(runtime.kernels.counts(call.caller.tenant), *response.mutable_cache());
  WriteLimits(call, *response.mutable_limits());
  for (const char* feature :
       {"add_columns", "bootstrap", "fit", "gradient", "histogram", "moments", "renew", "reweight",
        "select", "shapes", "small_upload", "sum_stream", "supplied_inputs", "toys"}) {
    response.add_features(feature);
  }
  if (runtime.backend.has_hessians()) response.add_features("hessian");
  return absl::OkStatus();
}

}  // namespace gradwire::service
