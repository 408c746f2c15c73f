#include "client/cpp/together.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <tuple>

#include "client/cpp/channel.h"
#include "client/cpp/waiting.h"

namespace gradwire::internal {

std::vector<absl::Status> Together(size_t count, absl::FunctionRef<absl::Status(size_t)> task) {
  std::vector<std::future<absl::Status>> others;
  for (size_t k = 1; k < count; ++k) {
    // If no thread can be started, the default policy runs the task here, later.
    others.push_back(std::async([task, k, deadline = CurrentDeadline()] {
      AdoptDeadline(deadline);
      return task(k);
    }));
  }
  std::vector<absl::Status> outcomes;
  outcomes.reserve(count);
  if (count > 0) outcomes.push_back(task(0));
  for (std::future<absl::Status>& other : others) outcomes.push_back(other.get());
  return outcomes;
}

absl::Status FirstFailure(const std::vector<absl::Status>& outcomes) {
  const auto failure = std::ranges::find(outcomes, false, &absl::Status::ok);
  return failure == outcomes.end() ? absl::OkStatus() : *failure;
}

struct Routine::State {
  // Returns false if told to stop.
  bool Sleep(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex);
    return !told.wait_for(lock, time, [&] { return stopping; });
  }

  std::mutex mutex;
  std::condition_variable told;
  bool stopping = false;  // Guarded by `mutex`.
  std::thread thread;
};

Routine::Routine(std::function<std::chrono::milliseconds()> pause, std::function<void()> step)
    : state_(std::make_unique<State>()) {
  state_->thread =
      std::thread([state = state_.get(), pause = std::move(pause), step = std::move(step)] {
        while (state->Sleep(pause())) step();
      });
}

Routine::~Routine() {
  if (!CheckNotForked().ok()) {
    std::ignore = state_.release();  // The thread is the parent's.
    return;
  }
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->told.notify_one();
  state_->thread.join();
}

}  // namespace gradwire::internal
