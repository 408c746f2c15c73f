// What gRPC and Protocol Buffers would write to stderr themselves.

#pragma once

namespace gradwire::service {

// Sends it through the server's log. Must come before any thread starts, and any use of gRPC.
void CaptureLibraryLogs();

}  // namespace gradwire::service
