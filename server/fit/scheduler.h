// Runs the fits of one call, a slice of time at once.
//
// A lane is a thread's worth of fits. In each round it gathers the points that its fits are waiting
// for, evaluates them together, and lets each fit run on to its next question. Which fits share a
// lane or a round changes no bit of any outcome, since no sum depends on its neighbours.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/v1/fit.pb.h"
#include "server/fit/objective.h"
#include "server/fit/pseudo_data.h"
#include "server/fit/sums.h"
#include "server/runtime/runtime.h"

namespace gradwire::fit {

// For one thread. Keeps references to its arguments.
class Scheduler {
 public:
  using Tasks = google::protobuf::RepeatedPtrField<v1::FitTask>;
  using MakeSums = std::function<std::unique_ptr<Sums>(const runtime::Caller&)>;

  // The tasks must have been checked. `relay` is empty if this server holds every shard.
  Scheduler(runtime::Runtime& runtime, const runtime::Caller& caller,
            std::span<const Likelihood> likelihoods, const Tasks& tasks, const MakeSums& relay);
  ~Scheduler();

  // Takes the memory for as many fits as will run at once. It must come first.
  absl::Status Reserve();

  // Returns the outcomes of the fits that ended. After a failure the scheduler is of no more use.
  absl::StatusOr<std::vector<v1::FitOutcome>> RunSlice();

  // Lets the fits that have begun end, and begins no more.
  void StopAdmitting() { next_task_ = tasks_.size(); }
  bool done() const { return waiting_.empty() && next_task_ >= tasks_.size(); }
  uint64_t steps() const { return steps_; }

 private:
  struct Fit;
  struct Lane;

  absl::Status Run(Lane& lane);
  absl::Status Admit(Lane& lane);
  absl::StatusOr<std::unique_ptr<Experiment>> ExperimentFor(Lane& lane, int number);
  absl::Status DrawAhead(Lane& lane, int first);
  absl::Status Round(Lane& lane);

  runtime::Runtime& runtime_;
  const runtime::Caller& caller_;
  const Tasks& tasks_;
  const bool relayed_;
  std::vector<Objective> objectives_;  // One for each likelihood.
  std::vector<uint64_t> rows_;         // Likewise: of all its datasets.
  runtime::Reservation memory_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  size_t fits_a_lane_ = 1;
  std::vector<std::unique_ptr<Fit>> waiting_;  // Between slices.
  std::atomic<int> next_task_ = 0;
  std::atomic<uint64_t> steps_ = 0;
};

}  // namespace gradwire::fit
