// Has fits run, through the Fit call, until each has an outcome.
//
// After a failure, only the fits that have no outcome are sent again. Waits and retries are bounded
// only while they bring no outcome, so a long study outlasts any number of restarts.

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "client/cpp/dealer.h"
#include "gradwire/fit.h"

namespace gradwire::internal {

// Fits of one likelihood.
struct Study {
  // With no tasks yet. `fixed` has values for fixed parameters, in place of the likelihood's.
  static absl::StatusOr<Study> Of(const Likelihood& likelihood, const NamedValues& fixed,
                                  ErrorMethod errors);

  // Fails unless `start` has a value for each free parameter, within its bounds.
  absl::Status CheckStart(const Point& start) const;
  // An empty `start` means the start values.
  v1::FitTask& AddTask(const Point& start);

  Likelihood likelihood;  // It holds its datasets.
  Likelihood loose;       // The same for results, which must not.
  NamedValues fixed;      // Of all the fixed parameters.
  ErrorMethod errors;
  std::vector<v1::FitTask> tasks;

  // The rest is for a Fitter to fill in. The description stays null if a server refuses a kernel.
  std::shared_ptr<const Description> description;
  // One for each task, or the refusal that it had in place of one.
  std::vector<std::optional<absl::StatusOr<v1::FitOutcome>>> outcomes;
};

// For the rounds of fits of one call by a user. One thread at a time may use it.
class Fitter {
 public:
  Fitter(const Cluster& cluster, OnProgress on_progress)
      : cluster_(cluster), on_progress_(std::move(on_progress)) {}

  // OK means that every task has its outcome. A refusal spoils only its own study.
  absl::Status Run(std::span<Study> studies);

 private:
  class Call;

  absl::Status RunRound(const Roster& roster, std::span<Study> studies);
  absl::Status RunLane(const Lane& lane, std::span<Study> studies);
  // Halves a call that is refused, to find the likelihood at fault.
  absl::Status RunHands(const Lane& lane, std::span<const Hand> hands, std::span<Study> studies);

  // Counts what a response brought, and tells the user.
  void Report(uint64_t finished, uint64_t steps);
  uint64_t finished() const;
  // Makes every lane stop, and Run fail. The first cause is kept.
  void Stop(const absl::Status& cause);
  absl::Status stopped() const;

  const Cluster& cluster_;
  const OnProgress on_progress_;
  Dealer dealer_;
  mutable std::mutex mutex_;  // Guards the rest, and calls of `on_progress_`.
  FitProgress progress_;
  absl::Status stopped_;
};

}  // namespace gradwire::internal
