#include "tests/conformance/operation_cases.h"
#include "tests/conformance/random_model.h"

namespace gradwire::testing {
namespace {

class RandomKernels : public OnBackend {};
GW_TEST_ON(CompiledBackends, RandomKernels);

TEST_P(RandomKernels, AgreeWithTheInterpreterInValueAndGradient) {
  const uint64_t count = RandomKernelCount(300, 40);
  for (uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    ExpectAgreement(RandomModel(seed), OperationSample(), 1e-11);
  }
}

}  // namespace
}  // namespace gradwire::testing
