"""Commands that hand out the ROS environment. In a clone, `./foldbot` answers these itself."""

import os
from typing import Annotated

from typer import Argument, Typer

app = Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(command: Annotated[list[str], Argument(help="As in: ros2 topic list")]) -> None:
    """Run any command with ROS 2 and foldbot's packages in its environment."""
    from fold_bringup.installed import with_ros

    words = with_ros(command)
    os.execvp(words[0], words)


@app.command()
def env() -> None:
    """Print that environment. After `source <(foldbot env)`, plain ros2 works."""
    from fold_bringup.installed import environment_script

    print(environment_script().read_text(), end="")
