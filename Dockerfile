# A Debian that has micromamba, and any Linux with glibc 2.28 or later.
ARG BUILD_BASE=mambaorg/micromamba:2-debian12-slim
ARG RUN_BASE=debian:12-slim
ARG PYTHON_BASE=python:3.12-slim

FROM --platform=linux/amd64 $BUILD_BASE AS build
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /source
# The toolchain has a layer of its own, so that editing the source does not download it again.
COPY Makefile environment.yml ./
COPY tools/create_toolchain.sh tools/
RUN make toolchain
COPY . .
# For example 90, which builds several times as fast. By default it is every supported GPU.
ARG PACKAGE_ARCHITECTURES=
# Copying gave environment.yml a new date, which `touch` keeps make from taking for a change.
RUN --mount=type=cache,target=/ccache \
    touch .toolchain/.packages && CCACHE_DIR=/ccache make package && \
    mv dist/bitraster-server-*-linux-x86_64 /bundle

# For deploy/kubernetes/fit.yaml, with `--target ranks`: the Python package, its engine and PyTorch.
FROM --platform=linux/amd64 $PYTHON_BASE AS ranks
RUN --mount=from=build,source=/source/dist,target=/dist \
    pip install --no-cache-dir "$(ls /dist/bitraster-*manylinux*.whl)[torch]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532

# The bundle needs only glibc. On a GPU host, the container runtime adds the driver.
FROM --platform=linux/amd64 $RUN_BASE
COPY --from=build /bundle /opt/bitraster
ENV PATH=/opt/bitraster/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["bitraster-health", "127.0.0.1:9465"]
# It starts only with --tokens, --tls_client_ca or --allow_unauthenticated.
ENTRYPOINT ["bitraster-server", "--listen=0.0.0.0:50051", "--metrics_listen=0.0.0.0:9464", \
            "--health_listen=127.0.0.1:9465"]
