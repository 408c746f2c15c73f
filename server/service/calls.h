// The calls of EvaluationService, from message to message. service.proto says what each does.
//
// grpc_server.cc adds what all share: it refuses unknown fields first, and names the server
// instance in each reply.

#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "gradwire/v1/service.pb.h"
#include "server/runtime/runtime.h"
#include "server/service/stream.h"

namespace gradwire::service {

inline constexpr int kMostMessageBytes = 64 << 20;

// The largest request. gRPC's buffers must have room for a few, since each arrives whole.
inline int MostRequestBytes(uint64_t network_bytes) {
  return static_cast<int>(std::min<uint64_t>(kMostMessageBytes, network_bytes / 4));
}

struct Call {
  runtime::Runtime& runtime;
  const std::string& backend_reason;
  runtime::Caller caller;
  // Those that are enforced before a call gets here, for Status to report.
  const std::map<std::string, uint64_t>* admission_limits = nullptr;
};

using EvaluateStream = Stream<v1::EvaluateRequest, v1::EvaluateResponse>;
using UploadStream = Stream<v1::UploadRequest, v1::UploadResponse>;
using SumsStream = Stream<v1::SumRequest, v1::SumResponse>;
using FitStream = Stream<v1::FitRequest, v1::FitResponse>;
using LikelihoodStream = Stream<v1::EvaluateLikelihoodRequest, v1::EvaluateLikelihoodResponse>;

// kernel_calls.cc
absl::StatusOr<runtime::KnownKernel> AddKernel(const Call& call, const v1::Kernel& message);
absl::Status Handle(const Call&, const v1::CompileRequest&, v1::CompileResponse&);
absl::Status Handle(const Call&, const v1::ExplainRequest&, v1::ExplainResponse&);

// dataset_calls.cc
absl::Status Handle(const Call&, UploadStream&);
absl::Status Handle(const Call&, const v1::ReleaseRequest&, v1::ReleaseResponse&);
absl::Status Handle(const Call&, const v1::RenewRequest&, v1::RenewResponse&);
absl::Status Handle(const Call&, const v1::DeriveRequest&, v1::DeriveResponse&);

// evaluate_call.cc
absl::Status Handle(const Call&, EvaluateStream&);

// sum_calls.cc
absl::Status Handle(const Call&, SumsStream&);

// fit_calls.cc
absl::Status Handle(const Call&, LikelihoodStream&);
absl::Status Handle(const Call&, FitStream&);

// status_call.cc
absl::Status Handle(const Call&, const v1::StatusRequest&, v1::StatusResponse&);

}  // namespace gradwire::service
