# The toolchain and libraries from conda-forge: for machines with no apt or no root, and for the
# container image. scripts/setup makes this environment when it needs it.
name: gradwire
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - ccache
  - cmake >=3.22
  - gxx >=12
  - ninja
  - pkg-config
  - libabseil
  - libgrpc >=1.70
  - libprotobuf
  - llvmdev >=18
  - openssl
  - prometheus-cpp
  - eigen >=3.4
  - sleef >=3.5
  - spdlog
  - zlib
  - zstd
  # Headers for the CUDA backend, and NVRTC. CMake finds the toolkit through nvcc.
  - cuda-version 13.*
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvcc-tools
  - cuda-nvrtc-dev
  # For the tests and the Python package.
  - gmock
  - gtest
  - libboost-devel
  - python 3.12.*
