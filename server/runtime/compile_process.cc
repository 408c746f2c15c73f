#include "server/runtime/compile_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iostream>
#include <limits>
#include <thread>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/backends/choice.h"
#include "server/backends/host.h"
#include "server/overload.h"
#include "server/runtime/file.h"

// The child's arguments are the mark below, its memory limit, the compiler, its version, and the
// options. It reads the source from stdin and writes the code to stdout, both files in memory, and
// complains on stderr, a pipe whose end tells the parent that it has gone.

namespace gradwire::runtime {
namespace {

constexpr char kChildMark[] = "--compile_child";
constexpr uint64_t kAnySize = std::numeric_limits<uint64_t>::max();
constexpr size_t kLogBytes = 600;
constexpr int kPastMemoryExit = 3;

absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments, const File& in, const File& out,
                            const File& log) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, in.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, "/proc/self/exe", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return child;
  errno = error;
  return LastSystemError("starting the compiler");
}

// Keeps the start of what the child says, until it exits or must be stopped.
absl::Status Listen(const File& pipe, pid_t child, const CompileLimits& limits,
                    const CompileTimer& timer, const backends::Cancellation& cancellation,
                    CompileMemory::Claim* claim, std::string& log) {
  while (true) {
    GW_RETURN_IF_ERROR(cancellation.Rest());
    GW_RETURN_IF_ERROR(timer.Check(child));
    GW_RETURN_IF_ERROR(CheckRoomToCompile(limits, timer));
    if (claim != nullptr) GW_RETURN_IF_ERROR(claim->Resize(backends::PrivateBytes(child)));
    pollfd readable{pipe.descriptor(), POLLIN};
    if (poll(&readable, 1, backends::kPollInterval.count()) <= 0) continue;
    char buffer[4096];
    const ssize_t count = read(pipe.descriptor(), buffer, sizeof(buffer));
    if (count == 0) return absl::OkStatus();
    if (count > 0) log.append(buffer, std::min<size_t>(count, kLogBytes - log.size()));
  }
}

// Ends the process once its own memory passes `limit`. A limit on address space would stop it
// with no word of why, and leaves a sanitizer unable even to report.
void WatchMemory(const std::stop_token& stop, uint64_t limit) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  do {
    if (backends::PrivateBytes(getpid()) > limit) _exit(kPastMemoryExit);
    stopped.wait_for(lock, stop, std::chrono::milliseconds(10), [] { return false; });
  } while (!stop.stop_requested());
}

absl::Status CompileStandardInput(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // If memory runs out, this goes first.
  std::jthread watcher;
  if (uint64_t bytes = 0; absl::SimpleAtoi(argv[2], &bytes) && bytes > 0) {
    watcher = std::jthread(WatchMemory, bytes);
  }
  backends::CompileJob job{argv[3], argv[4], {argv + 5, argv + argc}};
  GW_ASSIGN_OR_RETURN(job.source, File(dup(STDIN_FILENO)).ReadAll(kAnySize));
  GW_ASSIGN_OR_RETURN(const std::string code, backends::CompileHere(job));
  return File(dup(STDOUT_FILENO)).WriteAll(code);
}

}  // namespace

absl::Status CheckRoomToCompile(const CompileLimits& limits, const CompileTimer& timer) {
  if (!backends::GroupIsNearlyKilled(limits.root)) return absl::OkStatus();
  if (!timer.proved_long()) return Overloaded("the server's container has no memory to compile in");
  return absl::ResourceExhaustedError(
      "compiling the kernel takes more memory than the server's container has left");
}

bool CompileTimer::proved_long() const {
  return std::chrono::steady_clock::now() - start_ > std::chrono::seconds(1);
}

absl::Status CompileTimer::Check(pid_t worker) const {
  constexpr int kNicer = 5;  // A quarter of a core that it shares with a sum.
  if (std::chrono::steady_clock::now() - start_ >= limit_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("compiling the kernel took longer than the limit of ", limit_.count() / 1000.0,
                     " s (--compile_seconds)"));
  }
  if (proved_long() && worker != 0) {
    setpriority(PRIO_PROCESS, worker, getpriority(PRIO_PROCESS, 0) + kNicer);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> CompileInChild(const backends::CompileJob& job,
                                           const CompileLimits& limits,
                                           const backends::Cancellation& cancellation,
                                           std::optional<CompileTimer> timer,
                                           CompileMemory::Claim* claim) {
  if (!timer) timer.emplace(limits.time);
  const File source = File::InMemory();
  const File code = File::InMemory();
  int ends[2];
  if (!source.is_open() || !code.is_open() || pipe2(ends, O_CLOEXEC) != 0) {
    return LastSystemError("starting the compiler");
  }
  const File log_reader(ends[0]);
  File log_writer(ends[1]);
  GW_RETURN_IF_ERROR(source.WriteAll(job.source));

  std::vector<std::string> arguments = {"gradwire-compile", kChildMark,
                                        absl::StrCat(limits.memory_bytes), job.compiler,
                                        job.compiler_version};
  arguments.insert(arguments.end(), job.options.begin(), job.options.end());
  GW_ASSIGN_OR_RETURN(const pid_t child, Spawn(std::move(arguments), source, code, log_writer));
  log_writer.Close();

  std::string log;
  const absl::Status heard = Listen(log_reader, child, limits, *timer, cancellation, claim, log);
  if (!heard.ok()) kill(child, SIGKILL);
  int outcome = 0;
  while (waitpid(child, &outcome, 0) < 0) {
    if (errno != EINTR) return LastSystemError("waiting for the compiler");
  }
  GW_RETURN_IF_ERROR(heard);
  if (WIFSIGNALED(outcome)) {
    return absl::InternalError(absl::StrCat("the compiler died of signal ", WTERMSIG(outcome), ": ",
                                            absl::StripAsciiWhitespace(log)));
  }
  if (WEXITSTATUS(outcome) == kPastMemoryExit) return PastCompileMemory(limits.memory_bytes);
  if (WEXITSTATUS(outcome) != 0) {
    return absl::InternalError(
        absl::StrCat("the compiler failed: ", absl::StripAsciiWhitespace(log)));
  }
  return code.ReadAll(kAnySize);
}

std::optional<int> RunAsCompileChild(int argc, char** argv) {
  if (argc < 5 || std::strcmp(argv[1], kChildMark) != 0) return std::nullopt;
  const absl::Status status = CompileStandardInput(argc, argv);
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}

}  // namespace gradwire::runtime
