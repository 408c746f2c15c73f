#include "server/backends/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>

namespace gradwire::backends::cpu {

struct ThreadPool::Job {
  const int64_t count;
  const absl::FunctionRef<absl::Status(int64_t)> task;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  int helpers = 0;      // Under the pool's mutex.
  absl::Status status;  // Likewise.
};

ThreadPool::ThreadPool(int threads) {
  for (int k = 1; k < threads; ++k) workers_.emplace_back([this] { Help(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  job_posted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Help() {
  std::unique_lock lock(mutex_);
  while (true) {
    job_posted_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    Job& job = *jobs_.front();
    jobs_.splice(jobs_.end(), jobs_, jobs_.begin());  // The next helper takes another job.
    ++job.helpers;
    lock.unlock();
    Work(job, {});
    lock.lock();
    jobs_.remove(&job);
    if (--job.helpers == 0) helper_left_.notify_all();
  }
}

void ThreadPool::Work(Job& job, const Cancellation& cancellation) {
  // Asking gRPC costs as much as a small task does.
  constexpr std::chrono::milliseconds kBetweenChecks(5);
  auto checked = std::chrono::steady_clock::now();
  // Neighbouring tasks read neighbouring memory, so a thread takes runs of them, ever shorter.
  for (int64_t index = 0, end = 0; !job.failed; ++index) {
    if (index == end) {
      const int64_t run = std::max<int64_t>(1, (job.count - job.next) / (4 * threads()));
      index = job.next.fetch_add(run);
      end = std::min(index + run, job.count);
    }
    if (index >= end) return;
    absl::Status status;
    try {
      status = job.task(index);
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("the server is out of memory");
    }
    if (const auto now = std::chrono::steady_clock::now(); now - checked > kBetweenChecks) {
      checked = now;
      status.Update(cancellation.Check());
    }
    if (status.ok()) continue;
    job.failed = true;
    const std::lock_guard lock(mutex_);
    job.status.Update(status);
  }
}

absl::Status ThreadPool::ForEach(int64_t count, bool alone, const Cancellation& cancellation,
                                 absl::FunctionRef<absl::Status(int64_t)> task) {
  Job job{count, task};
  if (count > 1 && !alone && !workers_.empty()) {
    {
      const std::lock_guard lock(mutex_);
      jobs_.push_back(&job);
    }
    job_posted_.notify_all();
  }
  Work(job, cancellation);
  std::unique_lock lock(mutex_);
  jobs_.remove(&job);
  helper_left_.wait(lock, [&] { return job.helpers == 0; });
  return job.status;
}

}  // namespace gradwire::backends::cpu
