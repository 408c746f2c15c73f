// Runs a kernel's threads as fibers, on the calling host thread, one block at a time.
//
// A thread runs until it returns or reaches a barrier or a shuffle. A warp runs until all of its
// threads have returned or reached a barrier, and only then does the next warp start. That is as
// far apart as real warps can drift, so a missing barrier shows in one direction or the other.

#include "tests/emulator/grid.h"

#include <sys/mman.h>

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#include "tests/emulator/reject.h"

namespace gradwire::emulator {
namespace {

// The bare register switch, since boost::context::fiber would unwind a faulted thread's stack.
namespace fcontext = boost::context::detail;

// Unoptimised code gives every value a slot. Only the pages that a thread touches cost memory.
constexpr size_t kStackSize = 8 << 20;
constexpr size_t kStackGuard = 1 << 20;

std::span<char> Stack(size_t index) {
  static char* stacks[kMaxThreadsPerBlock] = {};
  if (stacks[index] == nullptr) {
    void* bytes = mmap(nullptr, kStackGuard + kStackSize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (bytes == MAP_FAILED || mprotect(bytes, kStackGuard, PROT_NONE) != 0) {
      std::perror("emulated CUDA: mapping a stack");
      std::abort();
    }
    stacks[index] = static_cast<char*>(bytes) + kStackGuard;
    madvise(stacks[index], kStackSize, MADV_NOHUGEPAGE);
  }
  return {stacks[index], kStackSize};
}

bool Contains(std::span<char> range, uintptr_t address, size_t size) {
  const uintptr_t offset = address - reinterpret_cast<uintptr_t>(range.data());
  return size <= range.size() && offset <= range.size() - size;
}

struct Thread {
  enum class State { kNew, kAtBarrier, kAtShuffle, kReturned };

  unsigned index = 0;
  State state = State::kNew;
  fcontext::fcontext_t fiber = nullptr;  // Null until it starts.
  std::span<char> stack;
  int barrier_line = 0;
  double offered = 0, received = 0;  // In a shuffle.
  unsigned source_lane = 0;
};
using State = Thread::State;

class Grid;
Grid* running = nullptr;  // For the calls that device code makes.

class Grid {
 public:
  Grid(const Launch& launch, DeviceMemory& memory)
      : launch_(launch),
        memory_(memory),
        link_(launch.module->link()),
        kernel_(launch.module->kernel(launch.kernel)),
        shared_memory_(launch.module->SharedMemory()),
        threads_(launch.block_size) {
    link_ = {
        .block_size = {launch.block_size, 1, 1},
        .grid_size = launch.grid_size,
        .barrier = [](int line) { running->Barrier(line); },
        .shuffle = [](auto... arguments) { return running->Shuffle(arguments...); },
        .access = [](auto... arguments) { running->CheckAccess(arguments...); },
        .index_out_of_bounds =
            [] { running->Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an index outside its array"); },
    };
  }

  CUresult Run() {
    const Dim3 size = launch_.grid_size;
    const uint64_t blocks = uint64_t{size.x} * size.y * size.z;
    for (uint64_t step = 0; step < blocks && error_ == CUDA_SUCCESS; ++step) {
      const uint64_t block = launch_.backwards ? blocks - 1 - step : step;
      link_.block_index = {static_cast<unsigned>(block % size.x),
                           static_cast<unsigned>(block / size.x % size.y),
                           static_cast<unsigned>(block / size.x / size.y)};
      // Neighbouring blocks go opposite ways, so that one launch tries both.
      backwards_ = launch_.backwards != (block % 2 == 1);
      RunBlock();
    }
    return error_;
  }

 private:
  void RunBlock() {
    std::memset(shared_memory_.data(), kPoison, shared_memory_.size());
    for (unsigned i = 0; i < threads_.size(); ++i) threads_[i] = {.index = i};
    stacks_in_use_ = 0;
    const size_t warps = (threads_.size() + kWarpSize - 1) / kWarpSize;
    do {
      for (size_t step = 0; step < warps && error_ == CUDA_SUCCESS; ++step) {
        const size_t first = InOrder(step, warps) * kWarpSize;
        RunWarp({&threads_[first], std::min<size_t>(kWarpSize, threads_.size() - first)});
      }
    } while (error_ == CUDA_SUCCESS && PassBarrier());
  }

  void RunWarp(std::span<Thread> warp) {
    do {
      for (size_t step = 0; step < warp.size() && error_ == CUDA_SUCCESS; ++step) {
        Resume(warp[InOrder(step, warp.size())]);
      }
    } while (error_ == CUDA_SUCCESS && PassShuffle(warp));
  }

  size_t InOrder(size_t step, size_t count) const { return backwards_ ? count - 1 - step : step; }

  // Whether the block goes on.
  bool PassBarrier() {
    const auto first = std::ranges::find(threads_, State::kAtBarrier, &Thread::state);
    if (first == threads_.end()) return false;
    for (const Thread& thread : threads_) {
      if (thread.state != State::kAtBarrier || thread.barrier_line != first->barrier_line) {
        Fail(CUDA_ERROR_LAUNCH_FAILED, "thread ", thread.index,
             " never reaches the barrier on line ", first->barrier_line);
        return false;
      }
    }
    return true;
  }

  // Whether the warp goes on.
  bool PassShuffle(std::span<Thread> warp) {
    const auto waiting = std::ranges::count(warp, State::kAtShuffle, &Thread::state);
    if (waiting == 0) return false;
    if (waiting != kWarpSize) {
      Fail(CUDA_ERROR_LAUNCH_FAILED, "only ", waiting, " threads of warp ",
           warp[0].index / kWarpSize, " reach a shuffle");
      return false;
    }
    for (Thread& thread : warp) thread.received = warp[thread.source_lane].offered;
    return true;
  }

  void Resume(Thread& thread) {
    const bool starting = thread.fiber == nullptr;
    if (starting) {
      thread.stack = Stack(stacks_in_use_++);
      thread.fiber = fcontext::make_fcontext(thread.stack.data() + kStackSize, kStackSize, Start);
    }
    current_ = &thread;
    link_.thread_index = {thread.index, 0, 0};
    thread.fiber = fcontext::jump_fcontext(thread.fiber, nullptr).fctx;
    // A thread that never waited leaves its stack, still in the cache, to the next.
    if (starting && thread.state == State::kReturned) --stacks_in_use_;
  }

  template <typename... Pieces>
  void Fail(CUresult code, const Pieces&... pieces) {
    error_ = Reject(code, launch_.kernel, ", block (", link_.block_index.x, ", ",
                    link_.block_index.y, "): ", pieces...);
  }

  // The rest run on a thread's fiber.

  static void Start(fcontext::transfer_t from) {
    running->scheduler_ = from.fctx;
    running->kernel_.call(running->launch_.arguments.data());
    running->Suspend(State::kReturned);
  }

  void Suspend(State state) {
    current_->state = state;
    scheduler_ = fcontext::jump_fcontext(scheduler_, nullptr).fctx;
  }

  // Never returns: nothing is resumed after an error.
  template <typename... Pieces>
  void Fault(CUresult code, const Pieces&... pieces) {
    Fail(code, "thread ", current_->index, ": ", pieces...);
    Suspend(State::kReturned);
  }

  void Barrier(int line) {
    current_->barrier_line = line;
    Suspend(State::kAtBarrier);
  }

  double Shuffle(unsigned mask, double value, unsigned source_lane) {
    if (mask != 0xffffffff) Fault(CUDA_ERROR_LAUNCH_FAILED, "only a full mask is emulated");
    current_->offered = value;
    current_->source_lane = source_lane;
    Suspend(State::kAtShuffle);
    return current_->received;
  }

  void CheckAccess(const void* pointer, size_t size, size_t alignment, bool write) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    if (!MayAccess(address, size, write)) {
      Fault(CUDA_ERROR_ILLEGAL_ADDRESS, write ? "a write" : "a read", " of ", size, " bytes at ",
            pointer, ", outside device memory");
    }
    if ((address & (alignment - 1)) != 0) {
      Fault(CUDA_ERROR_MISALIGNED_ADDRESS, "an access to ", size, " bytes at ", pointer);
    }
  }

  bool MayAccess(uintptr_t address, size_t size, bool write) {
    if (Contains(current_->stack, address, size) || Contains(shared_memory_, address, size)) {
      return true;
    }
    for (const Module::Segment& segment : launch_.module->segments()) {
      if (Contains(segment.bytes, address, size)) return segment.writable || !write;
    }
    return memory_.Unlock(address, size) != nullptr;
  }

  const Launch& launch_;
  DeviceMemory& memory_;
  DeviceLink& link_;
  const DeviceKernel& kernel_;
  const std::span<char> shared_memory_;
  std::vector<Thread> threads_;
  Thread* current_ = nullptr;
  fcontext::fcontext_t scheduler_ = nullptr;
  size_t stacks_in_use_ = 0;
  bool backwards_ = false;
  CUresult error_ = CUDA_SUCCESS;
};

}  // namespace

CUresult RunGrid(const Launch& launch, DeviceMemory& memory) {
  Grid grid(launch, memory);
  running = &grid;
  const CUresult result = grid.Run();
  running = nullptr;
  return result;
}

}  // namespace gradwire::emulator
