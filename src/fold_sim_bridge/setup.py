from setuptools import find_packages, setup

NAME = "fold_sim_bridge"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(include=[f"{NAME}*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    entry_points={
        "console_scripts": [
            "external = fold_sim_bridge.nodes.external:main",
            "simulator = fold_sim_bridge.nodes.simulator:main",
            "teacher = fold_sim_bridge.nodes.teacher:main",
        ]
    },
)
