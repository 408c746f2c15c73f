find_package(Eigen3 CONFIG REQUIRED)

add_library(gradwire_fit STATIC
  addend.cc
  by_values.cc
  chain_rule.cc
  descent.cc
  detours.cc
  differences.cc
  draws.cc
  errors.cc
  inspection.cc
  kernel_writer.cc
  likelihood.cc
  likelihood_sums.cc
  local_sums.cc
  matrix.cc
  minimise.cc
  negative_density.cc
  noise.cc
  objective.cc
  places.cc
  profile.cc
  quasi_newton.cc
  repeats.cc
  roughness.cc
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
