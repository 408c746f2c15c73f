// Threads that help whoever has work.

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/backends/turns.h"

namespace gradwire::backends::cpu {

// Thread-safe. The caller works too, so a call always makes progress, however busy the pool is.
// Helpers take their turns as the caller's tenant, and go to the tenant with the fewest threads.
class ThreadPool {
 public:
  // A long task checks the cancellation that it is given, which is that of the thread it runs on.
  using Task = absl::FunctionRef<absl::Status(int64_t index, const Cancellation&)>;

  // Counting the caller's.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs task(0) to task(count - 1) in any order, and stops early at a failure or a cancellation.
  // With `alone`, no other thread is woken.
  absl::Status ForEach(int64_t count, bool alone, const Cancellation& cancellation, Task task);

 private:
  struct Job;

  void Help();
  void HelpOnce(Slots::Queue* queue);
  absl::Status Work(Job& job, const Cancellation& cancellation, bool is_helper) const;
  void Withdraw(Job& job);

  std::mutex mutex_;
  std::condition_variable job_posted_, helper_left_;
  std::list<Job*> jobs_;
  std::atomic<size_t> job_count_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace gradwire::backends::cpu
