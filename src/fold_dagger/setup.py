from setuptools import find_packages, setup

NAME = "fold_dagger"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={NAME: ["msg/*.msg"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    entry_points={
        "console_scripts": [
            "dagger = fold_dagger.nodes.dagger:main",
            "recorder = fold_dagger.nodes.recorder:main",
            "replay = fold_dagger.nodes.replay:main",
        ]
    },
)
