# From the repository's root: docker build -f docker/Dockerfile -t tessera .
#
# PyTorch's wheel brings CUDA, cuDNN and NCCL, so the one image serves on CPUs and, where the NVIDIA
# Container Toolkit lends it the driver, on GPUs.
FROM debian:12-slim AS build
ENV TESSERA_CACHE=/opt/tessera/libtorch PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY tools/setup.sh tools/
COPY tools/requirements tools/requirements
RUN bash -ec 'source tools/setup.sh; set_up_build'
COPY . .
RUN ./run build \
    && cmake --install build --prefix /opt/tessera --strip \
    && docker/runtime-packages.sh /opt/tessera/bin/* >/runtime-packages

FROM debian:12-slim
COPY --from=build /runtime-packages /tmp/
RUN apt-get update \
    && xargs apt-get install -y --no-install-recommends curl </tmp/runtime-packages \
    && rm -rf /var/lib/apt/lists/* /tmp/runtime-packages \
    && useradd --uid 10001 tessera
COPY --from=build /opt/tessera /opt/tessera
ENV PATH=/opt/tessera/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
EXPOSE 50051 8000
HEALTHCHECK --start-period=5m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8000/readyz"]
# The server then wants API keys, client certificates or --allow-unauthenticated.
ENV TESSERA_LISTEN=0.0.0.0:50051 TESSERA_HTTP=0.0.0.0:8000
ENTRYPOINT ["tessera-server"]
