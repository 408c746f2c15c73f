// gradwire-server: reads the flags, serves, and waits to be told to stop.

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "gradwire/status_macros.h"
#include "server/backends/choice.h"
#include "server/runtime/compile_process.h"
#include "server/runtime/file.h"
#include "server/runtime/log.h"
#include "server/runtime/runtime.h"
#include "server/runtime_flags.h"
#include "server/service/grpc_server.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "host:port or unix:path. Port 0 picks a free one. There is no authentication");
ABSL_FLAG(std::string, backend, "auto", "auto, cuda, cpu or reference");
ABSL_FLAG(uint16_t, threads, 0, "Threads for one call on the CPU backend. 0: all cores allowed");
ABSL_FLAG(bool, exit_with_stdin, false, "Stop when standard input ends, as when a parent dies");
ABSL_FLAG(std::string, log_level, "info", "info, warning or error");

namespace gradwire {
namespace {

using runtime::Severity;

absl::Status ApplyLogLevel() {
  const std::string level = absl::GetFlag(FLAGS_log_level);
  constexpr std::pair<const char*, Severity> kLevels[] = {
      {"info", Severity::kInfo}, {"warning", Severity::kWarning}, {"error", Severity::kError}};
  for (const auto& [name, severity] : kLevels) {
    if (level != name) continue;
    runtime::SetLeastSeverity(severity);
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("--log_level must be info, warning or error, not " + level);
}

// Must come before any thread starts, so that all inherit the mask.
int CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

// Fails if the backend is lost, so that whatever started this process starts another.
absl::Status WaitForStop(const runtime::File& signals, runtime::Runtime& runtime) {
  constexpr int kHealthMilliseconds = 100;
  constexpr int kChecksPerSweep = 100;
  pollfd sources[] = {{signals.descriptor(), POLLIN},
                      {absl::GetFlag(FLAGS_exit_with_stdin) ? STDIN_FILENO : -1, POLLIN}};
  for (uint64_t checks = 1;; ++checks) {
    GW_RETURN_IF_ERROR(runtime.backend.Health());
    if (checks % kChecksPerSweep == 0) runtime.datasets.DropExpired();
    if (poll(sources, std::size(sources), kHealthMilliseconds) <= 0) continue;
    char ignored[256];
    if (sources[0].revents != 0 || read(STDIN_FILENO, ignored, sizeof(ignored)) <= 0) {
      return absl::OkStatus();
    }
  }
}

absl::Status Serve() {
  const runtime::File signals(CatchStopSignals());
  if (!signals.is_open()) return runtime::LastSystemError("catching signals");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // If a parent left it ignored, no compile could be waited for.
  GW_RETURN_IF_ERROR(ApplyLogLevel());

  GW_ASSIGN_OR_RETURN(
      const backends::Choice choice,
      backends::ChooseBackend(absl::GetFlag(FLAGS_backend), absl::GetFlag(FLAGS_threads)));
  const backends::Device device = choice.backend->device();
  runtime::Log(Severity::kInfo,
               absl::StrCat("backend ", choice.backend->name(), " on ",
                            device.count > 1 ? absl::StrCat(device.count, " x ") : "", device.name,
                            " (", device.target, "): ", choice.reason));

  GW_ASSIGN_OR_RETURN(const auto options, RuntimeOptions(device));
  runtime::Runtime runtime(*choice.backend, options);
  GW_ASSIGN_OR_RETURN(const auto server,
                      service::StartServer(absl::GetFlag(FLAGS_listen), runtime, choice.reason));
  std::cout << "listening on " << server->address() << '\n' << std::flush;
  return WaitForStop(signals, runtime);
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) {
  if (const auto code = gradwire::runtime::RunAsCompileChild(argc, argv)) return *code;

  absl::SetProgramUsageMessage("compiles likelihood kernels and evaluates them for gRPC clients.");
  absl::FlagsUsageConfig usage;
  usage.version_string = [] { return "gradwire-server " GRADWIRE_VERSION "\n"; };
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::EndsWith(file, "main.cc") || absl::EndsWith(file, "_flags.cc");
  };
  absl::SetFlagsUsageConfig(usage);
  const std::vector<char*> rest = absl::ParseCommandLine(argc, argv);

  const absl::Status status =
      rest.size() > 1 ? absl::InvalidArgumentError(absl::StrCat("unexpected argument ", rest[1]))
                      : gradwire::Serve();
  if (!status.ok()) std::cerr << "gradwire-server: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
