# Wraps a static kvcluster that was built into this directory. It needs no base image.
FROM scratch
COPY kvcluster /kvcluster
# With no shell, copying a file is the way to make /data, from which a new volume takes its owner.
COPY --chown=65534:65534 Dockerfile /data/.keep
USER 65534:65534
ENTRYPOINT ["/kvcluster", "-dir=/data"]
