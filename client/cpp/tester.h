// Runs fits of pseudo-data, and finds the test statistic of one parameter on them and on the data.
//
// It is twice the rise of the profile, whose minimum may not lie below the null value.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/fitter.h"

namespace gradwire::internal {

// Adds a task on the Asimov data of that point, which starts there. Giving it a draw makes a toy.
v1::FitTask& AddPseudoTask(Study& study, const Point& truth);

// Runs toys `first` to `end` of the study's one task, a bounded number at a time, and fails if any
// is refused. `take` is given the study, and the place in it of each toy in turn.
absl::Status RunToys(Fitter& fitter, Study study, uint32_t first, uint32_t end,
                     const std::function<absl::Status(const Study&, size_t)>& take);

class Tester {
 public:
  using Numbers = std::vector<double>;

  // `result` must outlive it.
  static absl::StatusOr<Tester> Of(const FitResult& result, const std::string& name, double null);

  double null() const { return null_; }
  double highest() const { return highest_; }
  double best() const { return best_->values[k_]; }
  double step() const { return step_; }  // About one error.
  // Under weights or a simulation's noise, what makes the statistic a chi-square.
  double scale() const { return scale_; }

  absl::StatusOr<Numbers> Observed(const Numbers& values);
  // The statistic on the Asimov data of no signal, and their effective number of events.
  absl::StatusOr<std::pair<Numbers, double>> Asimov(const Numbers& values);
  // For each of `values`, the statistic of toys `first` to `end` of `truth`. NaN if a fit failed.
  absl::StatusOr<std::vector<Numbers>> Toys(Fitter& fitter, double truth, const Numbers& values,
                                            uint32_t first, uint32_t end, uint64_t seed);

  Fitter NewFitter(OnProgress on_progress) const;

 private:
  Tester(const FitResult& result, std::string name, Study blank)
      : result_(&result), name_(std::move(name)), blank_(std::move(blank)) {}

  absl::Status Run(Study& study) const;
  void DescribeTest(v1::FitTask& task, const Numbers& values) const;
  // Fits the data with the parameter held at each that is new.
  absl::Status Hold(const Numbers& values);
  absl::Status Check(const FitResult& found, const std::string& place) const;
  absl::StatusOr<Study> OfPseudoData(double truth, const Numbers& values);

  const FitResult* result_;
  std::string name_;
  Study blank_;
  size_t k_ = 0, position_ = 0;  // Among the free parameters, and among all.
  double null_ = 0, highest_ = 0, step_ = 1, scale_ = 1;
  std::optional<FitResult> best_;
  std::map<double, FitResult> held_;
};

}  // namespace gradwire::internal
