// gradwire-server: reads the flags, serves, and waits to be told to stop.

#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "gradwire/status_macros.h"
#include "server/backends/choice.h"
#include "server/backends/host.h"
#include "server/runtime/compile_process.h"
#include "server/runtime/file.h"
#include "server/runtime/log.h"
#include "server/runtime/runtime.h"
#include "server/runtime_flags.h"
#include "server/service/grpc_server.h"
#include "server/service/library_logs.h"
#include "server/service_flags.h"

ABSL_FLAG(std::string, backend, "auto", "auto, cuda, cpu or reference");
ABSL_FLAG(uint16_t, threads, 0, "Threads for one call on the CPU backend. 0: all cores allowed");
ABSL_FLAG(bool, exit_with_stdin, false, "Stop when standard input ends, as when a parent dies");
ABSL_FLAG(std::string, log_level, "info", "debug, info, warning or error");
ABSL_FLAG(uint32_t, drain_seconds, 20, "How long work in hand may go on after SIGTERM or SIGINT");

namespace gradwire {
namespace {

using runtime::Severity;

absl::Status ApplyLogLevel() {
  const std::string level = absl::GetFlag(FLAGS_log_level);
  constexpr std::pair<const char*, Severity> kLevels[] = {{"debug", Severity::kDebug},
                                                          {"info", Severity::kInfo},
                                                          {"warning", Severity::kWarning},
                                                          {"error", Severity::kError}};
  for (const auto& [name, severity] : kLevels) {
    if (level != name) continue;
    runtime::SetLeastSeverity(severity);
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("--log_level must be debug, info, warning or error, not " +
                                    level);
}

// Must come before any thread starts, so that all inherit the mask.
int CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool TakeSignal(const runtime::File& signals) {
  signalfd_siginfo taken;
  return read(signals.descriptor(), &taken, sizeof(taken)) > 0;
}

// Each connection takes one, and the usual 1,024 are soon gone.
void AllowManyOpenFiles() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// The caps count memory that is in use, so what is freed must go back to Linux. By default glibc
// learns to keep blocks of up to 32 MiB, where only threads of the same arena can use them again.
void ReturnLargeBlocksAtOnce() {
  constexpr int kLargeBytes = 4 << 20;  // More than a batch of events, whose memory is best reused.
  mallopt(M_MMAP_THRESHOLD, kLargeBytes);
  mallopt(M_TRIM_THRESHOLD, 2 * kLargeBytes);
}

// It takes time and the allocator's locks, so it is left until memory could be short.
void ReturnSmallBlocksIfShort(const runtime::MemoryPlan& plan) {
  if (backends::PrivateBytes(getpid()) > plan.whole / 2) malloc_trim(0);
}

// Returns how long the work in hand may go on. Fails if the backend is lost.
absl::StatusOr<std::chrono::seconds> WaitForStop(const runtime::File& signals,
                                                 runtime::Runtime& runtime,
                                                 service::Server& server) {
  constexpr int kTickMilliseconds = 200;
  constexpr int kTicksPerSweep = 50;
  const runtime::MemoryPlan plan = PlannedMemory();
  pollfd sources[] = {{signals.descriptor(), POLLIN},
                      {absl::GetFlag(FLAGS_exit_with_stdin) ? STDIN_FILENO : -1, POLLIN}};
  for (uint64_t ticks = 1;; ++ticks) {
    GW_RETURN_IF_ERROR(runtime.backend.Health());
    server.Tend();
    ReturnSmallBlocksIfShort(plan);
    if (ticks % kTicksPerSweep == 0) runtime.datasets.DropExpired();
    if (poll(sources, std::size(sources), kTickMilliseconds) <= 0) continue;
    if (TakeSignal(signals)) return std::chrono::seconds(absl::GetFlag(FLAGS_drain_seconds));
    char ignored[256];
    // The parent has gone, so nobody waits for an answer.
    if (read(STDIN_FILENO, ignored, sizeof(ignored)) <= 0) return std::chrono::seconds(0);
  }
}

// Returns the exit status: 1 if the backend is lost, so that whatever started this process starts
// another.
int RunUntilStopped(const runtime::File& signals, runtime::Runtime& runtime,
                    service::Server& server) {
  const absl::StatusOr<std::chrono::seconds> grace = WaitForStop(signals, runtime, server);
  if (!grace.ok()) runtime::Log(Severity::kError, std::string(grace.status().message()));
  const int exit_status = grace.ok() ? 0 : 1;
  const auto end = std::chrono::steady_clock::now() + grace.value_or(std::chrono::seconds(0));
  if (!server.Drain(
          [&] { return std::chrono::steady_clock::now() < end && !TakeSignal(signals); })) {
    runtime::Log(Severity::kWarning, "exiting without waiting for a cancelled call to end");
    std::_Exit(exit_status);
  }
  return exit_status;
}

void Announce(const service::Addresses& addresses) {
  std::cout << "listening on " << addresses.calls << '\n';
  if (!addresses.health.empty()) std::cout << "health on " << addresses.health << '\n';
  if (!addresses.metrics.empty()) std::cout << "metrics on " << addresses.metrics << '\n';
  std::cout << std::flush;
  runtime::Log(Severity::kInfo, "listening",
               {{"address", addresses.calls}, {"version", GRADWIRE_VERSION}});
}

// Returns the exit status, or why the server could not start.
absl::StatusOr<int> Serve() {
  const runtime::File signals(CatchStopSignals());
  if (!signals.is_open()) return runtime::LastSystemError("catching signals");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // If a parent left it ignored, no compile could be waited for.
  GW_RETURN_IF_ERROR(ApplyLogLevel());
  service::CaptureLibraryLogs();
  AllowManyOpenFiles();
  ReturnLargeBlocksAtOnce();
  GW_ASSIGN_OR_RETURN(service::ServerOptions service_options, ServiceOptions());

  const auto compile = [](const backends::CompileJob& job) {
    return runtime::CompileInChild(job, {.time = std::chrono::minutes(1)}, {});
  };
  GW_ASSIGN_OR_RETURN(
      const backends::Choice choice,
      backends::ChooseBackend(absl::GetFlag(FLAGS_backend), absl::GetFlag(FLAGS_threads), compile));
  if (!choice.unused_gpus.empty()) {  // The Python client passes this line on to its user.
    runtime::Log(Severity::kWarning, "a GPU is not used", {{"unused_gpus", choice.unused_gpus}});
  }
  const backends::Device device = choice.backend->device();
  runtime::Log(Severity::kInfo,
               absl::StrCat("backend ", choice.backend->name(), " on ",
                            device.count > 1 ? absl::StrCat(device.count, " x ") : "", device.name,
                            " (", device.target, "): ", choice.reason));

  GW_ASSIGN_OR_RETURN(const auto options, RuntimeOptions(device));
  runtime::Runtime runtime(*choice.backend, options);
  GW_ASSIGN_OR_RETURN(const auto server,
                      service::StartServer(std::move(service_options), runtime, choice.reason));
  Announce(server->addresses());
  return RunUntilStopped(signals, runtime, *server);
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

  const absl::StatusOr<int> exit_status =
      rest.size() > 1 ? absl::InvalidArgumentError(absl::StrCat("unexpected argument ", rest[1]))
                      : gradwire::Serve();
  if (exit_status.ok()) return *exit_status;
  std::cerr << "gradwire-server: " << exit_status.status().message() << '\n';
  return 1;
}
