"""`kopfstand verify`."""

import contextlib
import json
import logging
import shlex
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
from rich.console import Console
from rich.progress import Progress, TextColumn

from kopfstand.cli.cluster import image_option
from kopfstand.cli.loading import load_source, module_named, module_option, refusing_exits
from kopfstand.cli.samples import objects_in
from kopfstand.cli.signals import end_in_order_on_signals, run_until_signal
from kopfstand.client.client import Client, api_of
from kopfstand.client.errors import ApiError
from kopfstand.controlplane.binaries import ControlPlaneError
from kopfstand.controlplane.plane import ControlPlane, note_kinds
from kopfstand.declarations.operator import Declarations
from kopfstand.manifests.crd.definition import crds_of, stored_only
from kopfstand.manifests.rbac import makes_workloads
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.testing.sandbox import opened, verified
from kopfstand.testing.staging import apply_all, crds_among, staged
from kopfstand.testing.verification.command import HOME, Waits, driving
from kopfstand.testing.verification.verifier import Choices, Verification, Verifier, is_inconclusive

_FINDING, _COULD_NOT_RUN, _INTERRUPTED = 1, 2, 130
_BUDGET, _BUDGET_OF_A_COMMAND = 60.0, 600.0
_FILE = click.Path(exists=True, dir_okay=False)
_SECONDS = click.FloatRange(0, min_open=True)
Report = Callable[[int, int], None]


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="[FILE] SAMPLE...", type=_FILE)
@module_option
@image_option
@click.option("--command", metavar="CMD", help="In place of FILE: a shell command that runs any operator.")
@click.option("--setup", multiple=True, type=_FILE, help="Objects to apply once, such as CRDs.")
@click.option(
    "--observe", metavar="MODULE:FUNCTION", help="A function that returns the state of the world outside."
)
@click.option(
    "--accept", multiple=True, metavar="PATH", help="A difference that is intended. * matches anything."
)
@click.option("--seed", default=0, help="Chooses the generated edits.")
@click.option(
    "--budget", type=float, metavar="SECONDS", help="No run starts after this long: 60, or 600 for a command."
)
@click.option("--only", metavar="RUN", help="Replay one run, like crash-3.")
@click.option("--strict", is_flag=True, help="Exit with 2 if the budget has left runs unmade.")
@click.option(
    "--quiet",
    default=Waits().quiet,
    type=_SECONDS,
    metavar="SECONDS",
    show_default=True,
    help="The silence after which a command counts as done.",
)
@click.option(
    "--wait",
    default=Waits().wait,
    type=_SECONDS,
    metavar="SECONDS",
    show_default=True,
    help="How long a silent command gets to put things right. Set it above its retry delay.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def verify(strict: bool, output: str, **given: Any) -> None:
    """Find crash and ordering bugs, on a throwaway API server.

    The operator's calls to other systems are really made, in every run, so point it at stand-ins.

    Each SAMPLE is a YAML file. In order, they are one object's creation and edits, with whatever else it
    needs. Exits with 1 on a finding, and with 2 if it could not run.
    """
    end_in_order_on_signals()
    arguments = _Arguments(**given)
    try:
        with refusing_exits():
            result = arguments.verified()
    except KeyboardInterrupt:
        raise click.exceptions.Exit(_INTERRUPTED) from None
    except (UsageError, ApiError, ControlPlaneError, OSError, AssertionError) as error:
        result = Verification("", "", (), (), problem=f"Error: {error}")
    except Exception:
        result = Verification("", "", (), (), problem=traceback.format_exc())
    replay = arguments.replay(result.failed) if result.finding else None
    if output == "json":
        click.echo(json.dumps(result._asdict() | {"replay": replay}, indent=2))
    else:
        click.echo(str(result) + (f"\n\nTo replay it: {replay}" if replay else ""), err=bool(result.problem))
    if result.finding:
        raise click.exceptions.Exit(_FINDING)
    if is_inconclusive(result, strict):
        raise click.exceptions.Exit(_COULD_NOT_RUN)


class _Arguments(NamedTuple):
    paths: tuple[str, ...]
    modules: tuple[str, ...]
    images: dict[str, str]
    command: str | None
    setup: tuple[str, ...]
    observe: str | None
    accept: tuple[str, ...]
    seed: int
    budget: float | None
    only: str | None
    quiet: float
    wait: float

    def verified(self) -> Verification:
        if self.command is not None and self.modules:
            raise UsageError("name the operator either with --command or with -m")
        files, samples = (
            ((), self.paths) if self.modules or self.command is not None else (self.paths[:1], self.paths[1:])
        )
        if not samples:
            raise UsageError("name at least one SAMPLE after the operator's FILE")
        operator = load_source(files, self.modules).operator() if self.command is None else None
        steps, setup = (
            [objects_in(Path(path)) for path in samples],
            [obj for path in self.setup for obj in objects_in(Path(path))],
        )
        usual = _BUDGET if operator else _BUDGET_OF_A_COMMAND
        observe = _function_named(self.observe) if self.observe else None
        options = Choices(
            observe, self.accept, self.seed, usual if self.budget is None else self.budget, self.only
        )
        click.echo("The operator's calls to other systems are really made, in every run.", err=True)
        # The operator would log each fault that is injected.
        logging.disable(logging.CRITICAL)
        columns = *Progress.get_default_columns(), TextColumn("left")
        with (
            ControlPlane(pods=bool(operator and makes_workloads(operator)), images=self.images) as plane,
            tempfile.TemporaryDirectory() as folder,
            Progress(
                *columns,
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                speed_estimate_period=600,
            ) as bar,
            # What the operator prints must not end up in a report for tools.
            contextlib.redirect_stdout(sys.stderr),
        ):
            task = bar.add_task("Verifying", total=None)

            def report(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total)

            if operator:
                return run_until_signal(
                    _of_operator(operator, plane, Path(folder), setup, steps, options, report)
                )
            return run_until_signal(self._of_command(plane, Path(folder), setup, steps, options, report))

    def replay(self, run: str) -> str:
        words = [*(f"--module={name}" for name in self.modules), *self.paths]
        if self.command is not None:
            words += [f"--command={self.command}", f"--quiet={self.quiet:g}", f"--wait={self.wait:g}"]
        words += [f"--setup={path}" for path in self.setup] + [f"--accept={path}" for path in self.accept]
        words += [f"--image={name}={folder}" for name, folder in self.images.items()]
        words += [f"--observe={self.observe}"] * bool(self.observe)
        return shlex.join(["kopfstand", "verify", *words, "--seed", str(self.seed), "--only", run])

    async def _of_command(
        self,
        plane: ControlPlane,
        folder: Path,
        setup: list[Json],
        steps: list[list[Json]],
        options: Choices,
        report: Report,
    ) -> Verification:
        async with Client(plane.kubeconfig) as client:
            await apply_all(client, setup)
            targets, admin = await staged(client, steps), api_of(client)
            waits, crds = Waits(self.quiet, self.wait), crds_among([setup, *steps])
            note_kinds(plane, {crd["metadata"]["name"] for crd in crds})
            async with driving(self.command or "", waits, crds, plane, admin, folder) as driver:
                return await Verifier(driver, {"": admin}, HOME, targets, options, plane.runs_pods).run(
                    report
                )


async def _of_operator(
    operator: Declarations,
    plane: ControlPlane,
    folder: Path,
    setup: list[Json],
    steps: list[list[Json]],
    options: Choices,
    report: Report,
) -> Verification:
    async with opened(plane, folder) as box:
        if setup:
            await box.install(*map(stored_only, crds_of((), [operator])))
        await apply_all(box.client, setup)
        return await verified(
            box, operator, [[*crds_among(setup), *steps[0]], *steps[1:]], options, [], None, report
        )


def _function_named(text: str) -> Callable[[], Any]:
    module, _, name = text.rpartition(":")
    sys.path.append(str(Path.cwd()))
    try:
        function = getattr(module_named(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--observe takes MODULE:FUNCTION, and {text!r} names none: {error}") from None
    if not callable(function):
        raise UsageError(f"--observe takes a function, and {text!r} is none")
    return function  # type: ignore[no-any-return]
