FROM mambaorg/micromamba:2-debian12-slim AS build
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /source
COPY . .
RUN make package && mv dist/bitraster-server-*-linux-x86_64 /bundle

# The bundle needs only glibc. On a GPU host, the container runtime adds the driver.
FROM debian:12-slim
COPY --from=build /bundle /opt/bitraster
ENV PATH=/opt/bitraster/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 50051 9464
# The server listens only once its known answers are right, and exits when its device fails.
HEALTHCHECK --interval=10s --start-period=60s CMD ["bash", "-c", ": </dev/tcp/127.0.0.1/50051"]
# It starts only with --tokens, --tls_client_ca or --allow_unauthenticated.
ENTRYPOINT ["bitraster-server", "--listen=0.0.0.0:50051", "--metrics_listen=0.0.0.0:9464"]
