from setuptools import find_packages, setup

NAME = "fold_trainer"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={NAME: ["flywheel/report.html", "distill/raycast.cu"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
)
