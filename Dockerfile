# Go, PMDK and an emulated NVDIMM machine. docker/test runs a module's tests in it; see docs/emulation.md.
# BASE is any amd64 Debian image with Go on its PATH.
ARG BASE=golang:1.26-bookworm
FROM ${BASE}

RUN apt-get -qq -o Acquire::Retries=3 update \
 && DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 -o Dpkg::Options::=--force-unsafe-io \
      install -y --no-install-recommends \
      busybox cpio e2fsprogs gcc kmod libc6-dev libpmem-dev ndctl pkg-config qemu-system-x86 xfsprogs xz-utils >/dev/null \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*

ENV PMEMKIT_GUEST_CACHE=/opt/pmemkit/guest HOME=/tmp GOCACHE=/cache/build GOPATH=/cache/go XDG_CACHE_HOME=/cache
COPY docker/ /opt/pmemkit/
RUN apt-get -qq -o Acquire::Retries=3 update \
 && /opt/pmemkit/prepare \
 && rm -rf /var/lib/apt/lists/* \
 && ln -s /opt/pmemkit/run /usr/local/bin/pmemkit-run \
 && install -d -m 1777 /cache \
 && chmod 755 /root

# Any user can write to HOME and /cache, and reach a module mounted under /root, so --user works.
USER 65534:65534
WORKDIR /src
CMD ["pmemkit-run", "--shell"]
