# From the unpacked archive's root: docker build -f deploy/Dockerfile -t berth:0.2.0 .
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists
COPY berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["berth"]
