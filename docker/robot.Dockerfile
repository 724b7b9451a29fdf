# The whole graph, on Jazzy. The same image runs on a CPU, and on CUDA when it is given a GPU.
FROM ros:jazzy

# Every ROS package that a package.xml names: the image lacks some, and may have an old rclpy.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends \
        g++ make openssl python3-pip python3.12-dev \
        libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0 libusb-1.0-0 \
        ros-jazzy-action-msgs ros-jazzy-ament-cmake ros-jazzy-ament-index-python \
        ros-jazzy-builtin-interfaces ros-jazzy-diagnostic-msgs ros-jazzy-diagnostic-updater \
        ros-jazzy-geometry-msgs ros-jazzy-launch ros-jazzy-launch-ros ros-jazzy-message-filters \
        ros-jazzy-rcl-interfaces ros-jazzy-rclpy ros-jazzy-ros2cli ros-jazzy-ros2launch \
        ros-jazzy-rosgraph-msgs ros-jazzy-rosidl-default-generators \
        ros-jazzy-rosidl-default-runtime ros-jazzy-rosidl-runtime-py ros-jazzy-sensor-msgs \
        ros-jazzy-simulation-interfaces ros-jazzy-std-msgs ros-jazzy-std-srvs ros-jazzy-tf2-msgs \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/foldbot
COPY . .
RUN UV_NO_CACHE=1 /ros_entrypoint.sh ./foldbot run true

WORKDIR /data
ENTRYPOINT ["/ros_entrypoint.sh", "/opt/foldbot/foldbot"]
CMD ["run", "ros2", "launch", "fold_bringup", "sim.launch.py"]
