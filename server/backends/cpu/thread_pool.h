// Threads that help whoever has work.

#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/backends/backend.h"

namespace gradwire::backends::cpu {

// Thread-safe. The caller works too, so a call always makes progress, however busy the pool is.
class ThreadPool {
 public:
  // Counting the caller's.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs task(0) to task(count - 1) in any order, and stops early at a failure or a cancellation.
  // With `alone`, no other thread is woken.
  absl::Status ForEach(int64_t count, bool alone, const Cancellation& cancellation,
                       absl::FunctionRef<absl::Status(int64_t)> task);

 private:
  struct Job;

  void Help();
  void Work(Job& job, const Cancellation& cancellation);

  std::mutex mutex_;
  std::condition_variable job_posted_, helper_left_;
  std::list<Job*> jobs_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace gradwire::backends::cpu
