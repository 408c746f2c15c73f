// A function that can pause until the likelihood has been evaluated for it.
//
// The compiler turns each such function into a state machine, so a fit reads as a plain loop, yet
// thousands of fits can wait for one pass over the events with no thread each.

#pragma once

#include <coroutine>
#include <optional>
#include <utility>

namespace gradwire::fit {

// It starts when it is awaited, or at Start. Destroying it abandons it wherever it has paused.
template <typename Result>
class [[nodiscard]] Task {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct promise_type {
    struct Return : std::suspend_always {
      std::coroutine_handle<> await_suspend(Handle ended) noexcept {
        return ended.promise().awaiter;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    Return final_suspend() noexcept { return {}; }
    void return_value(Result value) { result.emplace(std::move(value)); }
    void unhandled_exception() { throw; }

    std::coroutine_handle<> awaiter = std::noop_coroutine();
    std::optional<Result> result;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // For the outermost task: runs it to its first pause.
  void Start() { handle_.resume(); }
  bool done() const { return handle_.done(); }
  // Once, when it is done.
  Result TakeResult() { return *std::move(handle_.promise().result); }

  bool await_ready() const noexcept { return false; }
  Handle await_suspend(std::coroutine_handle<> awaiter) noexcept {
    handle_.promise().awaiter = awaiter;
    return handle_;
  }
  Result await_resume() { return TakeResult(); }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace gradwire::fit
