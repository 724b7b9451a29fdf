# A flywheel worker that plays in Isaac. It builds on the challenge's own image: load that first.
ARG LEHOME_IMAGE=lehome-challenge
# hadolint ignore=DL3006
FROM ${LEHOME_IMAGE}

# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends g++ python3-pip \
    && rm -rf /var/lib/apt/lists/*

ENV FOLDBOT_ROS=none FOLDBOT_LEHOME=/opt/lehome-challenge NVIDIA_DRIVER_CAPABILITIES=all
WORKDIR /opt/foldbot
COPY . .
RUN UV_NO_CACHE=1 ./foldbot run true

WORKDIR /data
ENTRYPOINT ["/opt/foldbot/foldbot"]
CMD ["flywheel", "--role", "worker", "--workers", "1"]
