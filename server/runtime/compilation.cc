#include "server/runtime/compilation.h"

#include <malloc.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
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
// Lowering first claims this part of the memory, and so many times more whenever that is too
// little.
constexpr uint64_t kFirstShare = 16, kGrowth = 4;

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
  claim_.emplace(memory_);
  return absl::OkStatus();
}

absl::Status Compilation::MakeRoom(uint64_t nodes) {
  GW_RETURN_IF_ERROR(Start());
  return claim_->Resize(nodes * kNodeBytes);
}

absl::Status Compilation::Run(absl::FunctionRef<void()> work) {
  GW_RETURN_IF_ERROR(Start());
  const uint64_t most = limits_.memory_bytes;
  bool fits = false;
  if (most == 0) return RunWithin(std::numeric_limits<uint64_t>::max(), work, fits);
  for (uint64_t share = kFirstShare; share > 0 && !fits; share /= kGrowth) {
    const absl::Status status = RunWithin(most / share, work, fits);
    // The compiler's process comes next, and cannot use what this one has only freed.
    if (share < kFirstShare) malloc_trim(0);
    GW_RETURN_IF_ERROR(status);
  }
  return fits ? absl::OkStatus() : PastCompileMemory(most);
}

absl::Status Compilation::RunWithin(uint64_t bytes, absl::FunctionRef<void()> work, bool& fits) {
  GW_RETURN_IF_ERROR(claim_->Resize(bytes));
  const size_t most_nodes = bytes / kNodeBytes;
  const auto room =
      bytes < limits_.memory_bytes ? compiler::Room::kProvisional : compiler::Room::kFinal;
  std::atomic<bool> stop = false;
  std::atomic<pid_t> thread = 0;
  std::future<compiler::Ending> ending;
  try {
    ending = std::async(std::launch::async, [&] {
      thread = static_cast<pid_t>(syscall(SYS_gettid));  // glibc 2.28 has no gettid().
      return compiler::RunWithCheckpoints(stop, most_nodes, work, room);
    });
  } catch (const std::system_error&) {
    return Overloaded("the server cannot start a thread to compile on");
  }

  absl::Status status;
  while (status.ok() && ending.wait_for(backends::kPollInterval) != std::future_status::ready) {
    status = timer_->Check(thread);
    status.Update(claim_->Resize(bytes));
    status.Update(CheckRoomToCompile(limits_, *timer_));
    status.Update(caller_.cancellation.Rest());
  }
  stop = true;
  fits = ending.get() != compiler::Ending::kTooLarge;
  return status;
}

absl::StatusOr<std::string> Compilation::Compile(const backends::CompileJob& job) {
  GW_RETURN_IF_ERROR(Start());
  return CompileInChild(job, limits_, caller_.cancellation, timer_, &*claim_);
}

}  // namespace gradwire::runtime
