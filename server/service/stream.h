// A two-way stream as a handler sees it, free of gRPC.

#pragma once

#include "absl/status/statusor.h"

namespace gradwire::service {

template <typename Request, typename Response>
class Stream {
 public:
  virtual ~Stream() = default;

  // False at the end of the stream. Fails for a request that the server does not fully know.
  virtual absl::StatusOr<bool> Read(Request& request) = 0;
  // Blocks while the client is behind, which is what bounds a stream's memory.
  virtual absl::Status Write(Response& response) = 0;
  // The same for a response after which the call ends at once, which saves a packet.
  virtual absl::Status WriteLast(Response& response) { return Write(response); }
  // For a call that works on and on with no new request. It fails as a Read would: with UNAVAILABLE
  // once the server is draining, or because the caller's token has been withdrawn.
  virtual absl::Status CheckOpen() { return absl::OkStatus(); }
};

}  // namespace gradwire::service
