"""Spreads jobs over this machine's cores and shows how far they are."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from rich import progress
from rich.console import Console

from fold_core.processes import signal_when_orphaned


def available_cores() -> int:
    return len(os.sched_getaffinity(0))


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal_when_orphaned(signal.SIGKILL)
    os.environ["OMP_NUM_THREADS"] = "1"  # read by torch, which a job may go on to import


class Crew:
    """Fresh processes, which start when they are first needed and stay until it is closed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool: ProcessPoolExecutor | None = None

    def in_order[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Generator[Result]:
        """Like `map`. `jobs` may be endless: few are taken ahead."""
        context = multiprocessing.get_context("spawn")  # neither OpenGL nor torch survives a fork
        self._pool = self._pool or ProcessPoolExecutor(self.size, context, _start_worker)
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(self._pool.submit(work, job))
            if len(running) > 4 * self.size:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def in_order[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Generator[Result]:
    """With a crew of its own."""
    with closing(Crew(workers)) as crew:
        yield from crew.in_order(work, jobs)


@contextmanager
def progress_bar(
    title: str, total: int, done: int = 0, *, shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Yields `advance(note)`. Off a terminal it prints a line at every twentieth instead."""
    console = Console(stderr=True, quiet=not shown)
    columns: list[Any] = [
        progress.TextColumn("{task.fields[title]}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        "{task.description}",
    ]
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total, completed=done, title=title)

        def advance(note: str = "") -> None:
            bar.update(task, advance=1, description=note)
            completed = int(bar.tasks[0].completed)
            if bar.disable and (completed % max(1, total // 20) == 0 or completed == total):
                console.print(f"{title} {completed}/{total} {note}", markup=False, highlight=False)

        yield advance
