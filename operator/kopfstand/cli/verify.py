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
_FUNCTIONS = "observe", "invariant", "settled"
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
    "--invariant",
    metavar="MODULE:FUNCTION",
    help="Called all through each run. It raises to report a finding.",
)
@click.option("--settled", metavar="MODULE:FUNCTION", help="Says whether the application has come to rest.")
@click.option("--first", is_flag=True, help="Stop at the first finding.")
@click.option(
    "--log",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to keep the operator's log. The default is a temporary file.",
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
    if not given["log"]:
        with tempfile.NamedTemporaryFile(prefix="kopfstand-verify-", suffix=".log", delete=False) as file:
            given["log"] = Path(file.name)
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
    replays = [arguments.replay(run) for run, _ in result.findings]
    if output == "json":
        more = {"replay": next(iter(replays), None), "replays": replays, "log": str(arguments.log)}
        click.echo(json.dumps(result._asdict() | more, indent=2))
    else:
        click.echo(f"The operator's log is in {arguments.log}.", err=True)
        click.echo(
            "\n\n".join([str(result), *(f"To replay it: {each}" for each in replays)]),
            err=bool(result.problem),
        )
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
    invariant: str | None
    settled: str | None
    first: bool
    log: Path
    accept: tuple[str, ...]
    seed: int
    budget: float | None
    only: str | None
    quiet: float
    wait: float

    def verified(self) -> Verification:
        if self.command is not None and self.modules:
            raise UsageError("name the operator either with --command or with -m")
        files: tuple[str, ...]
        if self.modules or self.command is not None:
            files, samples = (), self.paths
        else:
            files, samples = self.paths[:1], self.paths[1:]
        if not samples:
            raise UsageError("name at least one SAMPLE after the operator's FILE")
        operator = load_source(files, self.modules).operator() if self.command is None else None
        steps = [objects_in(Path(path)) for path in samples]
        setup = [obj for path in self.setup for obj in objects_in(Path(path))]
        usual = _BUDGET if operator else _BUDGET_OF_A_COMMAND
        observe, invariant, settled = (_function_named(name, getattr(self, name)) for name in _FUNCTIONS)
        budget = usual if self.budget is None else self.budget
        options = Choices(observe, self.accept, self.seed, budget, self.only, invariant, settled, self.first)
        click.echo("The operator's calls to other systems are really made, in every run.", err=True)
        # The operator logs each fault that is injected, which would bury the report.
        logging.basicConfig(filename=self.log, filemode="w", level=logging.INFO, force=True)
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
                # Where no bar can be drawn, as in CI, a line shows that it is alive.
                if not bar.console.is_terminal and done and not done % 25:
                    click.echo(f"Made {done} of {total} runs.", err=True)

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
        words += [f"--{name}={getattr(self, name)}" for name in _FUNCTIONS if getattr(self, name)]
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
                try:
                    verifier = Verifier(driver, client, {"": admin}, HOME, targets, options, plane.runs_pods)
                    return await verifier.run(report)
                finally:
                    self.log.write_bytes(driver.whole_log())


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


def _function_named(option: str, text: str | None) -> Callable[..., Any] | None:
    if not text:
        return None
    module, _, name = text.rpartition(":")
    sys.path.append(str(Path.cwd()))
    try:
        function = getattr(module_named(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--{option} takes MODULE:FUNCTION, and {text!r} names none: {error}") from None
    if not callable(function):
        raise UsageError(f"--{option} takes a function, and {text!r} is none")
    return function  # type: ignore[no-any-return]
