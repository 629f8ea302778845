# Builds kvcluster from source. The context is the repository's root. BASE is any image with Go on its PATH.
ARG BASE=golang:1.26-bookworm
FROM ${BASE} AS build
ARG GOPROXY
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go -C raftstore build -trimpath -o /kvcluster ./examples/kvcluster \
 && mkdir /data

FROM scratch
COPY --from=build /kvcluster /kvcluster
# A new volume takes its owner from this directory.
COPY --from=build --chown=65534:65534 /data /data
USER 65534:65534
ENTRYPOINT ["/kvcluster", "-dir=/data"]
