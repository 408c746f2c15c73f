#include "server/service/library_logs.h"

#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <grpcpp/version_info.h>

#include <cstdlib>
#include <string>

#include "server/runtime/log.h"

// Both libraries once had logs of their own, and now use Abseil's.
#define GW_GRPC_HAS_OWN_LOG (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65)
#define GW_PROTOBUF_HAS_OWN_LOG (GOOGLE_PROTOBUF_VERSION < 4'022'000)

#if GW_PROTOBUF_HAS_OWN_LOG
#include <google/protobuf/stubs/logging.h>
#endif
#if !GW_GRPC_HAS_OWN_LOG || !GW_PROTOBUF_HAS_OWN_LOG
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace gradwire::service {
namespace {

using runtime::Severity;

// Most of their errors are a client's doing, such as a failed handshake, so they rank as warnings.
void Forward(const char* library, bool is_error, const std::string& message) {
  static auto* const throttle = new runtime::LogThrottle("libraries");
  const Severity severity = is_error ? Severity::kWarning : Severity::kDebug;
  if (throttle->Allows(severity)) runtime::Log(severity, message, {{"library", library}});
}

#if !GW_GRPC_HAS_OWN_LOG || !GW_PROTOBUF_HAS_OWN_LOG
class AbseilSink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const std::string message(entry.text_message());
    // gRPC ranks it as information, but it is all that an operator sees of a wrong certificate.
    const bool handshake = message.starts_with("Handshake failed");
    Forward("abseil", handshake || entry.log_severity() >= absl::LogSeverity::kError, message);
  }
};
#endif

}  // namespace

void CaptureLibraryLogs() {
  // Its tracers print headers and raw bytes, and so tokens.
  unsetenv("GRPC_TRACE");
#if GW_GRPC_HAS_OWN_LOG
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Forward("grpc", entry->severity == GPR_LOG_SEVERITY_ERROR, entry->message);
  });
#endif
#if GW_PROTOBUF_HAS_OWN_LOG
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        Forward("protobuf", level >= google::protobuf::LOGLEVEL_ERROR, message);
      });
#endif
#if !GW_GRPC_HAS_OWN_LOG || !GW_PROTOBUF_HAS_OWN_LOG
  static auto* const sink = new AbseilSink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink);
#endif
}

}  // namespace gradwire::service
