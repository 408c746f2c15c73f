# LLVM's package accepts only its own major.minor, so try the versions known to work, then any.
file(GLOB llvm_hints /usr/lib/llvm-19 /usr/lib/llvm-18)
list(REVERSE llvm_hints)
find_package(LLVM CONFIG REQUIRED HINTS ${llvm_hints})
if(LLVM_VERSION_MAJOR LESS 18)
  message(FATAL_ERROR "LLVM 18 or newer is needed, but ${LLVM_DIR} has ${LLVM_PACKAGE_VERSION}")
endif()
# Static, so that a compile's child process starts quickly and the binary travels alone.
llvm_map_components_to_libnames(llvm_libraries irreader orcjit nativecodegen)

find_package(PkgConfig REQUIRED)
pkg_check_modules(SLEEF REQUIRED IMPORTED_TARGET sleef)

add_library(gradwire_backends STATIC
  arguments.cc
  choice.cc
  formula.cc
  host.cc
  loop_layout.cc
  plane.cc
  planned_program.cc
  turns.cc
  cpu/block_sums.cc
  cpu/cpu_backend.cc
  cpu/cpu_program.cc
  cpu/emit_llvm.cc
  cpu/imports.cc
  cpu/inline_maths.cc
  cpu/linker.cc
  cpu/llvm.cc
  cpu/sum_tasks.cc
  cpu/thread_pool.cc
  cpu/tile.cc
  cpu/vector_text.cc
  cuda/emit_cuda.cc
  cuda/loop_shape.cc
  cuda/operation_text.cc
  cuda/product_jobs.cc
  cuda/resources.cc
  cuda/spread.cc
  reference/functions.cc
  reference/interpreter.cc
  reference/reference_backend.cc)
set_source_files_properties(cpu/block_sums.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
set_source_files_properties(cpu/tile.cc PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
gradwire_embed_text(gradwire_backends cpu/intrinsics.ll)
gradwire_embed_text(gradwire_backends cuda/prelude.cuh)
gradwire_embed_text(gradwire_backends cuda/products.cuh)
gradwire_embed_text(gradwire_backends cuda/rejection.cuh)
gradwire_embed_text(gradwire_backends ../compiler/lu.h)
target_include_directories(gradwire_backends SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
# SLEEF's functions are looked up by name, so the linker must keep a library that it sees unused.
target_link_libraries(gradwire_backends
  PUBLIC gradwire_compiler Threads::Threads
  PRIVATE absl::cleanup ${llvm_libraries} ${CMAKE_DL_LIBS}
          -Wl,--push-state,--no-as-needed PkgConfig::SLEEF -Wl,--pop-state)

# Only the toolkit's headers are needed to build. Nothing of it is linked.
if(GRADWIRE_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND AND CUDA_nvrtc_LIBRARY)
  message(STATUS "CUDA backend: built with toolkit ${CUDAToolkit_VERSION}")
  get_filename_component(nvrtc_folder ${CUDA_nvrtc_LIBRARY} DIRECTORY)
  target_sources(gradwire_backends PRIVATE
    cuda/cuda_backend.cc cuda/cuda_program.cc cuda/device_memory.cc cuda/drawing.cc cuda/driver.cc
    cuda/gpu.cc cuda/gpu_choice.cc cuda/loops.cc cuda/nvrtc.cc cuda/placement.cc cuda/sum_queue.cc
    cuda/workspaces.cc)
  target_include_directories(gradwire_backends SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(cuda/nvrtc.cc PROPERTIES
    COMPILE_DEFINITIONS GRADWIRE_CUDA_LIBRARY_DIR="${nvrtc_folder}")
else()
  message(STATUS "CUDA backend: not built")
  target_sources(gradwire_backends PRIVATE cuda/no_toolkit.cc)
endif()

if(GRADWIRE_SANITIZE STREQUAL "address")
  # That check reads a tag before the function called, where generated code may have no page.
  set_source_files_properties(cpu/cpu_program.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=function)
endif()
