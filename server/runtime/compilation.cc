#include "server/runtime/compilation.h"

#include <unistd.h>

#include <atomic>
#include <future>
#include <limits>
#include <system_error>

#include "gradwire/status_macros.h"
#include "server/compiler/checkpoint.h"
#include "server/overload.h"

namespace gradwire::runtime {
namespace {

// At the peak of lowering, for each node of its largest graph: copies, indices and text.
constexpr uint64_t kNodeBytes = 400;

}  // namespace

Compilation::~Compilation() {
  turn_.Release();
  if (caller_.usage == nullptr) return;
  caller_.usage->queued += turn_.waited();
  caller_.usage->compiling += turn_.held();
}

absl::Status Compilation::Start() {
  GW_RETURN_IF_ERROR(caller_.cancellation.Rest());
  if (timer_) return absl::OkStatus();
  GW_RETURN_IF_ERROR(turn_.Continue());
  timer_.emplace(limits_.time);
  return absl::OkStatus();
}

absl::Status Compilation::Run(absl::FunctionRef<void()> work) {
  GW_RETURN_IF_ERROR(Start());
  const size_t most_nodes = limits_.memory_bytes == 0 ? std::numeric_limits<size_t>::max()
                                                      : limits_.memory_bytes / kNodeBytes;
  std::atomic<bool> stop = false;
  std::atomic<pid_t> thread = 0;
  std::future<compiler::Ending> ending;
  try {
    ending = std::async(std::launch::async, [&] {
      thread = gettid();
      return compiler::RunWithCheckpoints(stop, most_nodes, work);
    });
  } catch (const std::system_error&) {
    return Overloaded("the server cannot start a thread to compile on");
  }

  absl::Status status;
  while (status.ok() && ending.wait_for(backends::kPollInterval) != std::future_status::ready) {
    status = timer_->Check(thread);
    status.Update(CheckRoomToCompile(limits_, *timer_));
    status.Update(caller_.cancellation.Rest());
  }
  stop = true;
  return ending.get() == compiler::Ending::kTooLarge ? PastCompileMemory(limits_) : status;
}

absl::StatusOr<std::string> Compilation::Compile(const backends::CompileJob& job) {
  GW_RETURN_IF_ERROR(Start());
  return CompileInChild(job, limits_, caller_.cancellation, timer_);
}

}  // namespace gradwire::runtime
