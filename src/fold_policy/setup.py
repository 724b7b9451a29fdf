from setuptools import find_packages, setup

NAME = "fold_policy"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(include=[f"{NAME}*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    package_data={NAME: ["shipped/*"]},
    entry_points={
        "console_scripts": [
            "policy = fold_policy.nodes.policy:main",
            "executor = fold_policy.nodes.executor:main",
        ]
    },
)
