// Significances and CLs upper limits. docs/reference/toys.md has the method.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/fit.h"

namespace gradwire {

enum class TestMethod : int {
  kByEvents,  // Toys if there are too few events for the formulae.
  kAsymptotic,
  kToys,
};

struct TestOptions {
  double null = 0;  // The parameter's value for no signal.
  TestMethod method = TestMethod::kByEvents;
  uint32_t toys = 0;  // At each value that is tested. Zero is as many as it takes.
  std::optional<uint64_t> seed;
  OnProgress on_progress;
};

// A limit is infinite if no value within the parameter's bounds is excluded.
struct Limit {
  // CLs at one value: of the data, and then as expected at -2 to 2 sigma.
  struct Tested {
    double value;
    std::array<double, 6> cls;
  };

  double observed = 0;
  std::array<double, 5> expected{};  // With no signal, at -2 to 2 sigma. NaN if toys were too few.
  TestMethod method = TestMethod::kAsymptotic;
  std::vector<Tested> scan;  // By rising value.
  double error = 0;          // Of `observed`, from the number of toys.
  uint32_t toys = 0;         // At each value.
  uint64_t failed = 0;       // The toys' fits that did not converge, and were left out.
  uint64_t seed = 0;
};

// By how many standard deviations the data favour a value of the free parameter `name` that is
// above the null one.
absl::StatusOr<double> Significance(const FitResult& result, const std::string& name,
                                    const TestOptions& options = {});

absl::StatusOr<Limit> UpperLimit(const FitResult& result, const std::string& name,
                                 double level = 0.95, const TestOptions& options = {});

}  // namespace gradwire
