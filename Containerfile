# hotplug's two images, for amd64 and arm64. With docker, podman or buildah:
#
#   docker build -f Containerfile --target daemon -t REGISTRY/hotplug:VERSION .
#   docker build -f Containerfile --target autoscaler -t REGISTRY/hotplug-autoscaler:VERSION .
#
# Behind a proxy that has its own CA, add `--secret id=ca,src=BUNDLE.pem`. It stays out of the images.
# requirements-dev.txt pins the wheels, and scripts/conda-pins.txt all else that is in the daemon's image.

ARG DEBIAN=docker.io/library/debian:trixie-slim@sha256:3a39a0592364683e6bab97937b72cad5a8fa6dcbbee90edb3bb48c7f8e94f258
ARG MICROMAMBA=docker.io/mambaorg/micromamba:2.3.2

FROM $MICROMAMBA AS micromamba

# libvirt has no wheel, and needs ssh or TLS, so the autoscaler runs on Debian's Python.
FROM $DEBIAN AS python
# A build may give every file one date, which bytecode must therefore not depend on.
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        python3 python3-libvirt openssh-client ca-certificates >/dev/null \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && python3 -m compileall -qf --invalidation-mode unchecked-hash /usr/lib/python3*

FROM python AS tools
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends binutils python3-pip >/dev/null
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    MAMBA_SSL_VERIFY=/etc/ssl/certs/ca-certificates.crt \
    MAMBA_ROOT_PREFIX=/root/.cache/mamba
WORKDIR /source
COPY requirements-dev.txt .
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    pip install -q --break-system-packages --root-user-action ignore --cert "$SSL_CERT_FILE" \
        "$(grep ^uv== requirements-dev.txt)"

FROM tools AS autoscaler-files
COPY . .
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt --mount=type=cache,target=/root/.cache \
    python3 scripts/image_files.py autoscaler /files

FROM python AS autoscaler
# ssh refuses a user that has no name. The chart's pod can write only to /dev/shm.
RUN echo hotplug:x:65532:65532::/tmp:/bin/sh >>/etc/passwd && echo hotplug:x:65532: >>/etc/group \
    && printf '%s\n' 'GlobalKnownHostsFile /etc/hotplug/known_hosts' 'IdentityFile /etc/hotplug/id' \
        >/etc/ssh/ssh_config.d/hotplug.conf \
    && rm -r /tmp && ln -s dev/shm /tmp
COPY --from=autoscaler-files /files/ /
ENV PATH=/usr/local/bin:/usr/bin HOME=/tmp MALLOC_ARENA_MAX=2
LABEL org.opencontainers.image.title=hotplug-autoscaler org.opencontainers.image.licenses=Apache-2.0
ENTRYPOINT ["/usr/local/bin/hotplug"]
CMD ["--help"]

FROM tools AS daemon-files
COPY . .
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt --mount=type=cache,target=/root/.cache \
    python3 scripts/image_files.py daemon /files

# Not Debian's Python: for a guarded restart, the pod copies its interpreter to a host of any distribution.
FROM scratch AS daemon
COPY --from=daemon-files /files/ /
ENV PATH=/usr/local/bin:/usr/bin HOME=/tmp MALLOC_ARENA_MAX=2
LABEL org.opencontainers.image.title=hotplug org.opencontainers.image.licenses=Apache-2.0
ENTRYPOINT ["/usr/local/bin/hotplug"]
CMD ["--help"]
