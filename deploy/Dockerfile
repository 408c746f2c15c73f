# The server, for a GPU or without one. From the project's root:
#
#   docker build -f deploy/Dockerfile -t gradwire .
#
# Its libraries come from conda-forge, since Debian's gRPC has known remote faults.
ARG BASE=debian:12-slim
ARG MICROMAMBA=mambaorg/micromamba:2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS build
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV MAMBA_ROOT_PREFIX=/opt/mamba
WORKDIR /src
COPY environment.yml ./
RUN micromamba create --yes --quiet --prefix /opt/env --file environment.yml
# NVRTC 12.9 compiles for every card from the V100 on, and works with CUDA 12 and 13 drivers alike.
RUN micromamba create --yes --quiet --prefix /opt/nvrtc --override-channels --channel conda-forge \
      cuda-nvrtc=12.9
COPY . .
RUN micromamba run --prefix /opt/env bash -ec ' \
      cmake -S . -B /build -G Ninja -DGRADWIRE_TESTS=OFF -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_REQUIRE_FIND_PACKAGE_CUDAToolkit=ON; \
      ninja -C /build -j "$(scripts/compile-jobs)" gradwire-server; \
      cmake --install /build --prefix /opt/gradwire --component server --strip; \
      deploy/gather-libraries /opt/gradwire /opt/nvrtc'

FROM ${BASE}
COPY --from=build /opt/gradwire /opt/gradwire
RUN install -d -o 10001 -g 10001 -m 700 /var/cache/gradwire
# The cache is a folder inside the volume, which the server can then make private to itself.
# NVIDIA's container runtime reads its variable, and mounts the driver if a GPU is asked for.
ENV PATH=/opt/gradwire/bin:$PATH \
    LD_LIBRARY_PATH=/opt/gradwire/lib:/usr/local/nvidia/lib64 \
    GRADWIRE_CACHE_DIR=/var/cache/gradwire/kernels \
    NVIDIA_DRIVER_CAPABILITIES=compute
USER 10001:10001
VOLUME /var/cache/gradwire
EXPOSE 50051 50052 9090
LABEL org.opencontainers.image.title=gradwire org.opencontainers.image.licenses=Apache-2.0
ENTRYPOINT ["gradwire-server", "--listen=0.0.0.0:50051"]
