// The client's only use of gRPC: single attempts at calls, each with the token and the deadline.

#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/credentials.h"
#include "client/cpp/waiting.h"
#include "gradwire/v1/service.pb.h"

namespace gradwire::internal {

// Fails in a child of a process that had opened a channel. Such a child has none of gRPC's threads,
// but shares its parent's sockets and copies its locks.
absl::Status CheckNotForked();

// A two-way call. It is cancelled if dropped unfinished, must not be used after a failure, and
// must not outlive its channel.
template <typename Request, typename Response>
class WireStream {
 public:
  virtual ~WireStream() = default;
  virtual absl::Status Write(const Request& request) = 0;
  // The same, and tells the server that nothing follows.
  virtual absl::Status WriteLast(const Request& request) = 0;
  // Fails if the call has ended.
  virtual absl::Status Read(Response& response) = 0;
  // Fails if any response is left.
  virtual absl::Status Finish() = 0;
};

using EvaluateWire = WireStream<v1::EvaluateRequest, v1::EvaluateResponse>;
using UploadWire = WireStream<v1::UploadRequest, v1::UploadResponse>;
using FitWire = WireStream<v1::FitRequest, v1::FitResponse>;

// Safe to share between threads. In a forked child, it and its streams can only be destroyed.
class Channel {
 public:
  // `name` is what the user called the server, and what its certificate must be for.
  Channel(const std::string& address, const std::string& name, const Credentials& credentials);
  ~Channel();

  absl::Status Call(const v1::CompileRequest& request, v1::CompileResponse& response) const;
  absl::Status Call(const v1::DeriveRequest& request, v1::DeriveResponse& response) const;
  absl::Status Call(const v1::SumRequest& request, v1::SumResponse& response) const;
  absl::Status Call(const v1::EvaluateLikelihoodRequest& request,
                    v1::EvaluateLikelihoodResponse& response) const;
  absl::Status Call(const v1::ExplainRequest& request, v1::ExplainResponse& response) const;
  absl::Status Call(const v1::StatusRequest& request, v1::StatusResponse& response) const;
  std::unique_ptr<EvaluateWire> OpenEvaluate() const;
  std::unique_ptr<UploadWire> OpenUpload() const;
  std::unique_ptr<FitWire> OpenFit() const;

  // gRPC makes progress with reconnecting only while a thread waits in it.
  void WaitUntilConnected(Clock::time_point end) const;
  // Cancels every call, now and for good.
  void Close() const;

 protected:
  // Cancels the calls above that are under way, and all that start before Resume.
  void Suspend() const;
  void Resume() const;

  // These four have a deadline of their own in place of the thread's, and go on during a
  // suspension.
  absl::Status Call(const v1::ReleaseRequest& request, Clock::time_point deadline) const;
  absl::Status Call(const v1::RenewRequest& request, v1::RenewResponse& response,
                    Clock::time_point deadline) const;
  absl::Status Probe(v1::StatusResponse& response, Clock::time_point deadline) const;
  // Whether a new connection gets an answer, even a refusal, from the process that gave the last.
  // Behind a balancer it may reach another.
  bool AnswersAside(Clock::time_point deadline) const;

  // How often an answer has named another server process than the one before it.
  uint64_t instance_changes() const;
  void SetToken(const std::string& token) const;

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace gradwire::internal
