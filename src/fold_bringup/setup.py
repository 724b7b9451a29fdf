from glob import glob
from shutil import which

from setuptools import find_packages, setup

NAME = "fold_bringup"

setup(
    name=NAME,
    version="0.1.0",
    # apt's ros2 and colcon run under the system Python. This tells the launch files which
    # environment was active at build time, and metadata is written with or without symlinks.
    project_urls={"Python": which("python3") or ""},
    packages=find_packages(include=[f"{NAME}*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
    ],
    entry_points={
        "console_scripts": [
            "attempts = fold_bringup.attempts:main",
            "emulator = fold_bringup.emulator:main",
            "foldbot = fold_bringup.cli:main",
        ]
    },
)
