"""The command itself: the control plane, the samples, and what happens on a save."""

import asyncio
import contextlib
import importlib.util
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click
import watchfiles

from kopfstand.cli.cluster import export_line, image_option
from kopfstand.cli.dev.board import Board
from kopfstand.cli.dev.reloader import Reloader
from kopfstand.cli.dev.screen import Screen
from kopfstand.cli.loading import module_option, no_such_module, require_source
from kopfstand.cli.samples import objects_in
from kopfstand.cli.signals import end_in_order_on_signals, run_until_signal
from kopfstand.client.client import Client, api_of
from kopfstand.client.errors import ApiError, Unavailable
from kopfstand.controlplane.plane import ControlPlane, start_pods
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.model.kinds import WORKLOADS
from kopfstand.testing.staging import apply_all

# How long the samples wait for the operator's webhooks to listen.
_PATIENCE = 20.0


@click.command()
@click.argument("paths", nargs=-1, metavar="[FILE] [SAMPLE]...", type=click.Path(exists=True, dir_okay=False))
@module_option
@image_option
def dev(paths: tuple[str, ...], modules: tuple[str, ...], images: dict[str, str]) -> None:
    """Run an operator on a throwaway API server, and start it again on each save.

    It gets its CRDs, its webhooks and only the rights that its chart grants. Its workloads get real
    controllers and a node. Each SAMPLE is a YAML file, which is applied at the start and when it is saved.
    The first line of the output is the path of a kubeconfig.
    """
    files, samples = ((), paths) if modules else (paths[:1], paths[1:])
    require_source(files, modules)
    folders = [Path(file).resolve().parent for file in files] + [_folder_of(name) for name in modules]
    end_in_order_on_signals()
    with contextlib.suppress(KeyboardInterrupt), ControlPlane(images=images) as plane:
        export = export_line(plane)
        click.echo(plane.kubeconfig)
        click.echo(f"In another shell: {export}")
        with Screen() as screen:
            reloader = Reloader(plane, files, modules, samples, screen)
            loop = _Loop(plane, reloader, [Path(each).resolve() for each in samples], screen)
            run_until_signal(loop.run(folders))


class _Loop:
    def __init__(self, plane: ControlPlane, reloader: Reloader, samples: list[Path], screen: Screen) -> None:
        self._plane, self._reloader, self._samples, self._screen = plane, reloader, samples, screen
        # A sample is applied again only if it has changed, so that an edit with kubectl outlasts a save.
        self._applied: dict[Path, list[Json]] = {}
        self._is_stale, self._has_run = True, False

    async def run(self, folders: Sequence[Path]) -> None:
        is_code = watchfiles.PythonFilter()
        # Editors replace a file when they save it, so its folder is watched.
        saves = watchfiles.awatch(
            *{*folders, *(sample.parent for sample in self._samples)},
            watch_filter=lambda change, path: Path(path) in self._samples or is_code(change, path),
            ignore_permission_denied=True,
        )
        async with Client(self._plane.kubeconfig) as client, asyncio.TaskGroup() as tasks:
            board = Board(api_of(client), self._screen)
            tasks.create_task(board.follow())
            turn = tasks.create_task(self._catch_up(client, board))
            try:
                async for changes in saves:
                    # A save also ends a start that hangs.
                    turn.cancel()
                    await asyncio.wait([turn])
                    self._is_stale |= any(Path(path) not in self._samples for _, path in changes)
                    self._screen.say(f"Saved: {', '.join(sorted({Path(path).name for _, path in changes}))}")
                    turn = tasks.create_task(self._catch_up(client, board))
            finally:
                turn.cancel()
                await asyncio.wait([turn])
                await self._reloader.close()

    async def _catch_up(self, client: Client, board: Board) -> None:
        if self._is_stale and (loaded := await self._reloader.reload()):
            board.kinds, self._is_stale = loaded.kinds, False
            self._screen.say("The operator runs the new code." if self._has_run else "The operator starts.")
            # The controllers start after the CRDs, as the garbage collector finds new kinds only every 30 s.
            if loaded.makes_workloads and not self._plane.runs_pods:
                await asyncio.to_thread(start_pods, self._plane)
            elif not self._has_run:
                self._plane.start_controllers()
            self._has_run = True
        for sample in self._samples if self._has_run else ():
            try:
                await self._apply(client, sample)
            except (UsageError, ApiError, OSError) as error:
                self._screen.fail(f"{sample.name}: {error}", "It is tried again on the next save.")
        await self._reloader.prepare()

    async def _apply(self, client: Client, sample: Path) -> None:
        objects, deadline = objects_in(sample), time.monotonic() + _PATIENCE
        if any(each.get("kind") == kind.name for each in objects for kind in WORKLOADS):
            await asyncio.to_thread(start_pods, self._plane)
        while objects != self._applied.get(sample):
            try:
                await apply_all(client, objects)
                self._applied[sample] = objects
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)


def _folder_of(module: str) -> Path:
    """The folder that has a module's whole package. Nothing is imported."""
    sys.path.append(str(Path.cwd()))  # The worker has it on its path too.
    spec = importlib.util.find_spec(module.partition(".")[0])
    if not spec:
        raise no_such_module(module)
    package = next(iter(spec.submodule_search_locations or ()), None)
    return (Path(package) if package else Path(spec.origin or "").parent).resolve()
