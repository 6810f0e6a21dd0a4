# The arrayd image. From the root of the repository:
#
#     docker build --file deploy/Dockerfile --tag arrayd .
#     docker build --file deploy/Dockerfile --tag arrayd:gpu --build-arg VARIANT=gpu .

# Both are Debian or derived from it, and the runtime's glibc is no older than the builder's.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim
ARG VARIANT=cpu

FROM ${BUILD_IMAGE} AS build
ARG VARIANT
WORKDIR /src
COPY . .
# Cargo trusts timestamps, so without the touch an older checkout would get the cache's newer binaries.
RUN --mount=type=cache,id=arrayd-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=arrayd-target,target=/src/target,sharing=locked \
    find client proto server -type f -exec touch {} + \
    && if [ "$VARIANT" = gpu ]; then features=arrayd/gpu; fi \
    && cargo build --release --locked --package arrayd --package arrayd-client --features "${features:-}" \
    && install -D --strip --target-directory /out target/release/arrayd target/release/arrayctl

FROM ${RUNTIME_IMAGE} AS runtime
ARG VARIANT
# NVIDIA's Vulkan driver loads EGL's dispatcher and X11's libraries even where there is no display.
RUN case "$VARIANT" in \
        cpu) vulkan= ;; \
        gpu) vulkan="libegl1 libvulkan1 libxext6" ;; \
        *) echo "VARIANT is cpu or gpu, not $VARIANT" >&2; exit 1 ;; \
    esac \
    && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl $vulkan \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 arrayd \
    && useradd --uid 10001 --gid arrayd --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin arrayd \
    && install --directory --owner arrayd --group arrayd /data
# NVIDIA's container toolkit mounts the host's Vulkan driver only when `graphics` is asked for.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility

FROM runtime
LABEL org.opencontainers.image.title=arrayd org.opencontainers.image.description="NumPy over the network"
COPY --from=build /out/ /usr/local/bin/
# Every address of IPv4 and, where there is any, of IPv6. There arrayd will not start until it is given
# ARRAYD_TOKEN_FILE or ARRAYD_ALLOW_ANONYMOUS.
ENV ARRAYD_LISTEN=[::]:7117 ARRAYD_DATA_DIR=/data ARRAYD_LOG_FORMAT=json
# A number, since Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
VOLUME /data
EXPOSE 7117
# The certificate names the service and not this address, and the probe sends no secret. It asks by IPv4 where it
# can, since a container may have no loopback address of IPv6.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD address="$(echo "$ARRAYD_LISTEN" | sed 's/^\[::\]/127.0.0.1/')"; \
        probe() { curl -fs --max-time 2 --insecure --globoff --noproxy '*' "$1://$address/healthz"; }; \
        probe http || probe https || exit 1
ENTRYPOINT ["arrayd"]
