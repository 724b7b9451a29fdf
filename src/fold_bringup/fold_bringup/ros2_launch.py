"""`ros2 launch`, for the bundled ROS only: it has the launch system, but not this verb."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ament_index_python import PackageNotFoundError, get_package_share_path
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource
from ros2cli.command import CommandExtension

from launch import LaunchDescription, LaunchService


class LaunchCommand(CommandExtension):
    """Run a launch file."""

    def add_arguments(self, parser: ArgumentParser, cli_name: str) -> None:
        parser.add_argument("words", nargs="+", metavar="[PACKAGE] FILE [NAME:=VALUE]")
        parser.add_argument("-s", "--show-args", action="store_true", help="list the arguments")

    def main(self, *, parser: ArgumentParser, args: Namespace) -> int | str:
        names = [word for word in args.words if ":=" not in word]
        values = [word.split(":=", 1) for word in args.words if ":=" in word]
        if len(names) not in (1, 2):
            return "Give a package and a launch file, then arguments as name:=value"
        try:
            folder = get_package_share_path(names[0]) / "launch" if len(names) == 2 else Path()
        except PackageNotFoundError:
            return f"Package '{names[0]}' not found"
        if not (path := folder / names[-1]).is_file():
            return f"There is no launch file {path}"
        description = LaunchDescription(
            [
                IncludeLaunchDescription(
                    AnyLaunchDescriptionSource(str(path)), launch_arguments=values
                )
            ]
        )
        if args.show_args:
            for argument in description.get_launch_arguments():
                default = "".join(part.describe() for part in argument.default_value or [])
                print(f"{argument.name}:={default}\n    {argument.description}")
            return 0
        # A terminal sends Ctrl-C to every node itself. Without one, launch has to pass it on.
        service = LaunchService(noninteractive=not sys.stdin.isatty())
        service.include_launch_description(description)
        return int(service.run())
