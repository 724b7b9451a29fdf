"""The launch arguments, checked before any node starts."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt

from fold_bringup.launch_arguments import LAUNCH_ARGUMENTS
from fold_core.config import Config
from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType, Split
from fold_core.name_map import NameMap
from fold_core.robot import Robot
from fold_core.success import Level
from fold_hw_so101.rig import Rig, Station, default_path, port_problem
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.external import ExternalRobot
from fold_sim_bridge.simulator import ImageSize


def is_near_match(name: str, known_names: Iterable[str]) -> bool:
    """Return whether `name` is one of `known_names`, or a likely misspelling of one."""
    matches = difflib.get_close_matches(name.lower(), known_names, cutoff=0.85)
    return any(not name.endswith(f"_{match}") for match in matches)  # as in gz_params_file


class Arguments(Config):
    """`LAUNCH_ARGUMENTS` has each field's default and description."""

    robot: Robot
    rig: str
    checkpoint: str
    set: str
    device: Literal["auto", "cpu", "cuda"]
    policy_delay_s: float = Field(ge=0, le=10)
    dagger: bool
    operator: Literal["leaders", "teacher"]
    pedals: str
    handover_s: float = Field(ge=0, le=30)
    record: bool | Literal["auto"]
    bag_dir: str
    bag: str
    mapping: str
    episodes: NonNegativeInt
    result_dir: str
    garment: GarmentType | Literal[""]
    split: Split
    level: Level
    camera_knock: float = Field(ge=0, le=10)
    seed: NonNegativeInt
    rate_hz: int
    lockstep: bool
    image_size: ImageSize
    home: Literal["auto", "foldbot", "challenge"]
    self_check: bool
    namespace: str = Field(pattern=r"^/?([A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*/?)?$")
    network: Literal["loopback", "subnet"]
    nodes: Literal["all", "robot", "policy"]
    params_file: str
    use_sim_time: bool

    @classmethod
    def from_configurations(cls, configurations: Mapping[str, str]) -> Self:
        """Validate launch configurations. An argument that is absent takes its default."""
        values = {name: argument.default for name, argument in LAUNCH_ARGUMENTS.items()}
        # Launch ignores names that nobody declared, and a file that includes ours may have its own.
        # Only a near miss is certainly a mistake, and `chekpoint:=` must not run another policy.
        values |= {
            name: value
            for name, value in configurations.items()
            if is_near_match(name, cls.model_fields)
        }
        return cls.parse(values, "launch argument")

    def check_machine_roles(self) -> None:
        """Raise FoldbotError if the other arguments contradict `nodes`."""
        if self.nodes == "all":
            return
        if self.network != "subnet":
            raise FoldbotError("the two machines find each other only with network:=subnet")
        if self.nodes == "robot" and (self.checkpoint or self.set or self.waits_for_plans):
            raise FoldbotError(
                "nodes:=robot runs in real time, and the other side names checkpoint and set"
            )
        if self.nodes == "policy" and not (self.checkpoint and self.has_policy):
            raise FoldbotError("nodes:=policy cannot tell what it will drive: name its checkpoint")

    def check_clock(self) -> None:
        """Raise FoldbotError if `use_sim_time` is set for a robot that has no simulated clock."""
        if self.use_sim_time and self.robot.has_driver:
            raise FoldbotError(
                f"use_sim_time:=true does not suit robot:={self.robot}: its servos move in real "
                "time, and the driver times commands by the system clock. Set use_sim_time:=false"
            )

    @property
    def has_policy(self) -> bool:
        return self.checkpoint.lower() != "none"

    @property
    def waits_for_plans(self) -> bool:
        """Isaac is far slower than real time, so there is nothing to gain by its not waiting."""
        return self.lockstep or self.robot in (Robot.REPLAY, Robot.ISAAC)

    @property
    def has_dagger(self) -> bool:
        return self.dagger or not self.has_policy

    @property
    def records(self) -> bool:
        return self.has_dagger if self.record == "auto" else self.record

    def checked_rate_hz(self) -> int:
        """The robot's rate, once the arguments are known to suit that robot."""
        if (self.robot is Robot.REPLAY) != bool(self.bag):
            raise FoldbotError(
                "replay takes bag:=FOLDER, and a bag is never played to another robot"
            )
        if self.robot is Robot.REPLAY:
            if self.has_dagger or self.records or self.episodes:
                raise FoldbotError(
                    "replay plays one bag to a policy: no dagger, record or episodes"
                )
            names = NameMap.load(Path(self.mapping)) if self.mapping else None
            from fold_dagger.bag_reader import Bag  # which no other launch should wait for

            return Bag(Path(self.bag).expanduser(), names).rate_hz
        if self.has_dagger:
            self._check_operator()
        if self.robot.is_simulator:
            Backend.parse({"robot": self.robot.value}, "robot").check(self.level)
            return self.rate_hz
        if self.lockstep:
            raise FoldbotError("only our simulators can wait for a policy: leave out lockstep")
        if self.robot is Robot.EMULATED:
            return int(Rig.model_fields["rate_hz"].default)
        is_external = self.robot is Robot.EXTERNAL
        rate_hz = self.load_external_robot().rate_hz if is_external else self._rig_rate_hz()
        if self.episodes:
            raise FoldbotError(
                "this robot moves only when you call /fold/start: leave out episodes"
            )
        if not self.checkpoint and self.nodes != "robot":
            raise FoldbotError(
                "name the policy to run on real arms, as in checkpoint:=IliaLarchenko/lehome_real. "
                "The shipped one has seen only our simulator, so it is never the default here"
            )
        return rate_hz

    def load_external_robot(self) -> ExternalRobot:
        return ExternalRobot.load(Path(self.mapping)) if self.mapping else ExternalRobot()

    def _rig_rate_hz(self) -> int:
        rig = Rig.find(Path(self.rig) if self.rig else None)
        for port in (rig.followers.left, rig.followers.right):
            if problem := port_problem(port):
                raise FoldbotError(f"{problem}. To rehearse with no hardware: robot:=emulated")
        return rig.rate_hz

    def _check_operator(self) -> None:
        if self.operator == "teacher":
            if not self.robot.has_referee:
                raise FoldbotError(
                    "the teacher needs a simulator's keypoints: use operator:=leaders"
                )
        elif self.robot is not Robot.EMULATED:
            path = Path(self.rig) if self.rig else default_path()
            if not (path.expanduser().exists() and Station.load(path).leaders):
                raise FoldbotError(
                    f"{path} names no leaders to take over with. Add them or, in simulation, "
                    "say operator:=teacher"
                )
