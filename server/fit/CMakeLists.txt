find_package(Eigen3 CONFIG REQUIRED)

add_library(gradwire_fit STATIC
  addend.cc
  by_values.cc
  chain_rule.cc
  cuts.cc
  descent.cc
  detours.cc
  differences.cc
  draws.cc
  envelope.cc
  errors.cc
  hypothesis_test.cc
  inspection.cc
  kernel_writer.cc
  likelihood.cc
  likelihood_sums.cc
  local_sums.cc
  made_dataset.cc
  matrix.cc
  measurements.cc
  minimise.cc
  negative_density.cc
  noise.cc
  objective.cc
  places.cc
  profile.cc
  pseudo_data.cc
  quasi_newton.cc
  repeats.cc
  roughness.cc
  sampler.cc
  scheduler.cc
  scrutiny.cc
  settle.cc
  spacing.cc
  spikes.cc
  studies.cc
  sums.cc
  survey.cc
  trust_region.cc
  verdict.cc
  wide.cc
  wide_kernel.cc)
target_link_libraries(gradwire_fit PUBLIC gradwire_runtime PRIVATE Eigen3::Eigen)
# Eigen checks every index unless this is set.
set_property(SOURCE matrix.cc APPEND PROPERTY COMPILE_DEFINITIONS EIGEN_NO_DEBUG)
