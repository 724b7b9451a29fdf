"""The processes that train together, under accelerate. Usually there is just one."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.util import Finalize
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from fold_core.errors import FoldbotError
from fold_core.processes import signal_when_orphaned
from fold_policy.checkpoint import pick_device
from fold_trainer.recipe import Recipe
from fold_trainer.workers import available_cores

_PATIENCE = timedelta(hours=12)  # the others wait while the first decodes or downloads


class Team:
    def __init__(self, device: str) -> None:
        handlers = [
            DistributedDataParallelKwargs(find_unused_parameters=True),  # heads with no targets
            InitProcessGroupKwargs(timeout=_PATIENCE),
        ]
        is_cpu = pick_device(device).type == "cpu"
        self.accelerator = Accelerator(cpu=is_cpu, kwargs_handlers=handlers)
        self.device: torch.device = torch.device("cpu") if is_cpu else self.accelerator.device
        self.size, self.rank = self.accelerator.num_processes, self.accelerator.process_index
        self.leads = self.rank == 0

    def spread(self, module: nn.Module, *, shard: bool) -> nn.Module:
        if self.size == 1:
            return module
        if shard:  # directly, because accelerate offers FSDP only on GPUs
            fully_shard(module, mesh=init_device_mesh(self.device.type, (self.size,)))
            return module
        return self.accelerator.prepare_model(module)

    def agree[T](self, decide: Callable[[], T]) -> T:
        """The leader does it, and everyone gets the result."""
        return broadcast_object_list([decide() if self.leads else None])[0]


def usual_processes(recipe: Recipe, device: str) -> int:
    if pick_device(device).type != "cpu":
        return 1
    return min(recipe.cpu_processes, available_cores(), -(-recipe.batch // recipe.micro_batch))


def in_processes(count: int, device: str, work: Callable[[], None]) -> None:
    """Run `work` in so many processes here. They meet in a file, and talk on loopback."""
    if count == 1:
        return work()
    has_gpus = pick_device(device).type == "cuda"
    if has_gpus and count > torch.cuda.device_count():
        raise FoldbotError(f"{count} processes need as many GPUs, not {torch.cuda.device_count()}")
    # Or each process warns that it looked for unused weights, and found none.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.multiprocessing.spawn(_join, (count, folder, has_gpus, work), count)
        except torch.multiprocessing.ProcessExitedException as error:
            raise FoldbotError(f"a training process ended early: {error}") from None


def _join(rank: int, count: int, folder: str, has_gpus: bool, work: Callable[[], Any]) -> None:
    signal_when_orphaned(signal.SIGKILL)
    threads = max(1, available_cores() // count)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    wiring = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": threads}
    os.environ.update({name: str(value) for name, value in (place | wiring).items()})
    torch.set_num_threads(threads)
    backend = "nccl" if has_gpus else "gloo"
    distributed.init_process_group(backend, f"file://{folder}/meeting", _PATIENCE, count, rank)
    try:
        work()
    except FoldbotError as error:
        sys.exit(f"foldbot: {error}")
    distributed.barrier()
    distributed.destroy_process_group()
    # A gloo thread that frees a tensor while the interpreter shuts down aborts the process. So
    # leave before that, but after multiprocessing has released its semaphores.
    sys.stdout.flush()
    sys.stderr.flush()
    Finalize(None, os._exit, (0,), exitpriority=-1)
