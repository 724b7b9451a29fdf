# Two images with no ROS and no OpenGL: `trainer`, and `challenge` to submit to the LeHome challenge.
FROM python:3.12-slim AS trainer

# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

ENV FOLDBOT_ROS=none
WORKDIR /opt/foldbot
COPY . .
RUN UV_NO_CACHE=1 ./foldbot run true

WORKDIR /data
ENTRYPOINT ["/opt/foldbot/foldbot"]
CMD ["flywheel", "--role", "trainer"]


FROM trainer AS challenge

# A Hub id, or /opt/foldbot/checkpoints/NAME. It is stored in the image, which needs no network.
ARG CHECKPOINT=shipped
RUN /opt/foldbot/foldbot run python -c \
    "import shutil, sys; from fold_policy import sources; shutil.copytree(sources.resolve(sys.argv[1]), '/opt/policy')" \
    "$CHECKPOINT" && rm -rf /root/.cache

EXPOSE 8080
CMD ["serve", "--checkpoint", "/opt/policy", "--host", "0.0.0.0"]
