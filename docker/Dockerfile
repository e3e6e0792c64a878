# From the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t tessera:cuda .
#   docker build -f docker/Dockerfile --target cpu -t tessera:cpu .
#
# PyTorch's wheel brings CUDA, cuDNN and NCCL, so neither image starts from NVIDIA's.
# docker/dry_run.py runs this file without a container engine, and knows only the forms used here.
FROM debian:12-slim AS toolchain
ENV TESSERA_CACHE=/toolchain PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY tools/setup/setup.sh tools/setup/
COPY tools/setup/requirements tools/setup/requirements
RUN bash -ec 'source tools/setup/setup.sh; set_up_build'

FROM toolchain AS build
COPY . .
RUN ./run build

FROM build AS cpu-tree
RUN docker/assemble.sh cpu

FROM build AS cuda-tree
RUN docker/assemble.sh cuda

FROM debian:12-slim AS runtime
COPY docker/prepare-runtime.sh docker/healthcheck.sh /usr/local/bin/
# Beyond loopback, the server wants API keys, client certificates or --allow-unauthenticated.
ENV TESSERA_LISTEN=0.0.0.0:50051 TESSERA_HTTP=0.0.0.0:8000
# Workers keep there which kernels are fastest on their card. prepare-runtime.sh makes it.
ENV TESSERA_CACHE=/var/cache/tessera
ENV PATH=/opt/tessera/bin:$PATH
EXPOSE 50051 8000
# The start period is as long as the server waits for a model to load.
HEALTHCHECK --start-period=30m --interval=10s --timeout=10s --retries=6 CMD ["healthcheck.sh"]
ENTRYPOINT ["tessera-server"]

FROM runtime AS cpu
COPY --from=cpu-tree /runtime-packages /tmp/
RUN prepare-runtime.sh /tmp/runtime-packages
COPY --from=cpu-tree /opt/tessera /opt/tessera
ENV TESSERA_DEVICE=cpu
USER 10001:10001

FROM runtime AS cuda
COPY --from=cuda-tree /runtime-packages /tmp/
RUN prepare-runtime.sh /tmp/runtime-packages
# RDMA pins memory. A container that is not root's gets a capability only through a program's file,
# and a worker with one would lose its library paths. So the chart starts workers through this.
RUN cp /usr/bin/setpriv /usr/local/bin/setpriv-ipc-lock
RUN setcap cap_ipc_lock=p /usr/local/bin/setpriv-ipc-lock
COPY --from=cuda-tree /opt/tessera /opt/tessera
ENV TESSERA_DEVICE=cuda
# Some clusters, such as Google's, mount the driver here and do not tell the loader.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
