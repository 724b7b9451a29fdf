# Name the service that you want: docker compose -f docker/compose.yaml run --rm sim
# No service uses the host's network, so nothing outside a container can see or command its graph.
name: foldbot

x-shared: &shared
  init: true  # passes Ctrl-C on, and reaps Ray's processes
  shm_size: 2gb  # each node takes 32 MB, and Ray keeps its objects there; the default is 64 MB
  volumes:
    - ${FOLDBOT_DATA:-../data}:/data
    - cache:/root/.cache
  environment:
    HF_TOKEN:

x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  sim:
    <<: *shared
    image: foldbot-robot
    build: &robot {context: .., dockerfile: docker/robot.Dockerfile}

  robot: &hardware
    <<: *shared
    image: foldbot-robot
    build: *robot
    command: [doctor]  # to fold, add: run ros2 launch fold_bringup real.launch.py checkpoint:=...
    tty: true  # for the stop key and the console
    stdin_open: true
    stop_signal: SIGINT  # the arms park
    stop_grace_period: 40s
    environment:
      HF_TOKEN:
      TINI_KILL_PROCESS_GROUP: 1  # on a terminal, launch does not pass SIGINT on to its nodes
    # A bind, not `devices`: the by-id names must resolve, and what is replugged must come back.
    volumes:
      - ${FOLDBOT_DATA:-../data}:/data
      - cache:/root/.cache
      - /dev:/dev
      - {type: tmpfs, target: /dev/shm, tmpfs: {size: 2gb}}  # or that bind would bring the host's
      - ~/.config/foldbot:/root/.config/foldbot
      - ~/.cache/huggingface/lerobot/calibration:/root/.cache/huggingface/lerobot/calibration:ro
    device_cgroup_rules:
      - c 166:* rw  # ttyACM
      - c 188:* rw  # ttyUSB
      - c 81:* rw  # video
      - c 189:* rw  # USB, for a RealSense

  robot-cuda:
    <<: [*gpu, *hardware]

  trainer:
    <<: [*gpu, *shared]
    build: {context: .., dockerfile: docker/policy.Dockerfile, target: trainer}

  isaac:
    <<: [*gpu, *shared]
    build: {context: .., dockerfile: docker/isaac.Dockerfile}
    volumes:
      - ${FOLDBOT_DATA:-../data}:/data
      - cache:/root/.cache
      - ${FOLDBOT_LEHOME:-~/lehome-challenge}/Assets:/opt/lehome-challenge/Assets:ro
    environment:
      HF_TOKEN:
      OMNI_KIT_ACCEPT_EULA:  # set it to YES once you have read NVIDIA's licence

  challenge:
    <<: *gpu
    init: true
    image: foldbot-challenge
    build:
      context: ..
      dockerfile: docker/policy.Dockerfile
      target: challenge
      args: {CHECKPOINT: "${CHECKPOINT:-shipped}"}
    ports: ["127.0.0.1:8080:8080"]

volumes:
  cache:
