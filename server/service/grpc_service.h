// EvaluationService in gRPC's terms: all that happens to a call before and after its handler.

#pragma once

#include <memory>
#include <string>

#include "server/runtime/runtime.h"
#include "server/service/admission.h"
#include "server/service/grpc_server.h"
#include "server/service/metrics.h"

namespace grpc {
class Service;
}

namespace gradwire::service {

inline constexpr char kServiceName[] = "gradwire.v1.EvaluationService";

// What the references name must outlive the service.
std::unique_ptr<grpc::Service> MakeService(const ServerOptions& options, Admission& admission,
                                           Metrics& metrics, runtime::Runtime& runtime,
                                           std::string backend_reason);

}  // namespace gradwire::service
