#include "server/backends/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include "gradwire/status_macros.h"

namespace gradwire::backends::cpu {

struct ThreadPool::Job {
  const int64_t count;
  const Task task;
  Slots::Queue* const queue;  // Null if the caller takes no turns.
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  int helpers = 0;      // Under the pool's mutex.
  absl::Status status;  // Likewise.

  // Under the pool's mutex.
  void Report(const absl::Status& outcome) {
    status.Update(outcome);
    if (!outcome.ok()) failed = true;
  }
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
  while (true) {
    std::unique_lock lock(mutex_);
    job_posted_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    const auto threads = [](const Job* job) { return job->queue ? job->queue->threads() : 0; };
    Slots::Queue* const queue = std::ranges::min(jobs_, {}, threads)->queue;
    lock.unlock();
    HelpOnce(queue);
  }
}

// The slot comes before the job, so that no caller waits for a helper that has yet to start.
void ThreadPool::HelpOnce(Slots::Queue* queue) {
  Job* job = nullptr;
  const Cancellation failed([&] { return job != nullptr && job->failed; });
  std::optional<Turn> turn;
  if (queue != nullptr) turn.emplace(*queue, failed).Continue().IgnoreError();

  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(jobs_, queue, &Job::queue);
  if (found == jobs_.end()) return;
  job = *found;
  jobs_.splice(jobs_.end(), jobs_, found);  // The next helper takes another job.
  ++job->helpers;
  lock.unlock();
  const absl::Status status = Work(*job, turn ? Cancellation(*turn) : failed, /*is_helper=*/true);
  turn.reset();
  lock.lock();
  job->Report(status);
  if (job->failed || job->next >= job->count) Withdraw(*job);
  if (--job->helpers == 0) helper_left_.notify_all();
}

void ThreadPool::Withdraw(Job& job) {
  jobs_.remove(&job);
  job_count_ = jobs_.size();
}

absl::Status ThreadPool::Work(Job& job, const Cancellation& cancellation, bool is_helper) const {
  using Clock = std::chrono::steady_clock;
  // Neighbouring tasks read neighbouring memory, so a thread takes runs of them, ever shorter, and
  // none much longer than a slice.
  for (int64_t most = 1;;) {
    const int64_t run = std::clamp<int64_t>((job.count - job.next) / (4 * threads()), 1, most);
    const int64_t first = job.next.fetch_add(run);
    if (first >= job.count) return absl::OkStatus();
    const Clock::time_point start = Clock::now();
    for (int64_t index = first; index < std::min(first + run, job.count); ++index) {
      if (job.failed) return absl::OkStatus();
      try {
        GW_RETURN_IF_ERROR(cancellation.Check());
        GW_RETURN_IF_ERROR(job.task(index, cancellation));
      } catch (const std::bad_alloc&) {
        return absl::ResourceExhaustedError("the server is out of memory");
      }
    }
    const Turn* turn = cancellation.turn();
    if (is_helper && (job_count_ > 1 || (turn != nullptr && turn->contended()))) {
      return absl::OkStatus();  // To see who needs it most.
    }
    most = 1 + kSlice / ((Clock::now() - start) / run + std::chrono::nanoseconds(1));
  }
}

absl::Status ThreadPool::ForEach(int64_t count, bool alone, const Cancellation& cancellation,
                                 Task task) {
  Job job{count, task, cancellation.turn() != nullptr ? &cancellation.turn()->queue() : nullptr};
  if (count <= 1 || alone || workers_.empty()) return Work(job, cancellation, /*is_helper=*/false);

  std::unique_lock lock(mutex_);
  jobs_.push_back(&job);
  job_count_ = jobs_.size();
  lock.unlock();
  job_posted_.notify_all();
  absl::Status status = Work(job, cancellation, /*is_helper=*/false);
  lock.lock();
  job.Report(status);
  Withdraw(job);

  // Helpers mostly end within moments. One that does not may be waiting for this thread's slot.
  const auto all_left = [&] { return job.helpers == 0; };
  if (helper_left_.wait_for(lock, kSlice / 2, all_left)) return job.status;
  do {
    lock.unlock();
    status = cancellation.Rest();
    lock.lock();
    job.Report(status);
  } while (!helper_left_.wait_for(lock, kPollInterval, all_left));
  lock.unlock();
  return job.status.ok() ? cancellation.Check() : job.status;
}

}  // namespace gradwire::backends::cpu
