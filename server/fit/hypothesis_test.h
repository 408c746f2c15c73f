// The profile likelihood ratios that limits and significances are made of.

#pragma once

#include <cstdint>
#include <vector>

#include "gradwire/v1/fit.pb.h"
#include "server/fit/minimise.h"

namespace gradwire::fit {

// As fit.proto describes them.
struct TestResult {
  Ending best;  // With no verdict, which would outlive its box.
  std::vector<uint32_t> undetermined;
  Vector rises;
  double effective_events = 0;
};

// For Asimov data, `start` must be their true point.
Task<TestResult> TestHypotheses(Probe& probe, Vector start, const v1::HypothesisTest& test,
                                bool is_asimov);

}  // namespace gradwire::fit
