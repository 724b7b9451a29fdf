from setuptools import find_packages, setup

NAME = "fold_hw_so101"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(include=[f"{NAME}*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    package_data={NAME: ["*.yaml"]},
    entry_points={
        "console_scripts": [
            "driver = fold_hw_so101.nodes.driver:main",
            "leaders = fold_hw_so101.nodes.leaders:main",
        ]
    },
)
