"""`kopfstand verify`."""

import asyncio
import logging
import shlex
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from kopfstand.cli.loading import load_source, module_option
from kopfstand.client.errors import ApiError
from kopfstand.controlplane.binaries import ControlPlaneError
from kopfstand.controlplane.plane import ControlPlane
from kopfstand.declarations.operator import Declarations
from kopfstand.manifests.crd.reading import content_of, read_documents
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.testing.sandbox import opened, verified
from kopfstand.testing.verification.verifier import Options, Verification

_COULD_NOT_RUN = 2


@click.command()
@click.argument(
    "paths", nargs=-1, required=True, metavar="FILE SAMPLE...", type=click.Path(exists=True, dir_okay=False)
)
@module_option
@click.option(
    "--accept", multiple=True, metavar="PATH", help="A difference that is intended. * matches anything."
)
@click.option("--seed", default=0, help="Chooses the generated edits.")
@click.option("--budget", default=60.0, metavar="SECONDS", help="No run starts after this long.")
@click.option("--only", metavar="RUN", help="Replay one run, like crash-3.")
def verify(paths: tuple[str, ...], modules: tuple[str, ...], **chosen: Any) -> None:
    """Find crash and ordering bugs, on a throwaway API server.

    Each SAMPLE is a YAML file. In order, they are one object's creation and edits, with whatever else it
    needs. Exits with 1 on a finding, and with 2 if it could not run.
    """
    files, samples = ((), paths) if modules else (paths[:1], paths[1:])
    options = Options(**chosen)
    try:
        if not samples:
            raise UsageError("name at least one SAMPLE after the operator's FILE")
        operator, steps = load_source(files, modules).operator(), [_step_in(path) for path in samples]
        # The operator would log each fault that is injected.
        logging.disable(logging.CRITICAL)
        with ControlPlane() as plane:
            result = asyncio.run(_verify(plane, operator, steps, options))
    except (UsageError, ApiError, ControlPlaneError, OSError, AssertionError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(_COULD_NOT_RUN)
    except Exception:
        traceback.print_exc()
        sys.exit(_COULD_NOT_RUN)
    click.echo(result)
    if result.finding:
        words = [
            *(f"--module={name}" for name in modules),
            *paths,
            *(f"--accept={p}" for p in options.accept),
        ]
        click.echo(
            f"\nTo replay it: kopfstand verify {shlex.join(words)} --seed {options.seed} --only "
            f"{result.failed}"
        )
        sys.exit(1)


def _step_in(path: str) -> list[Json]:
    documents = [document for document in read_documents(path, content_of(Path(path))) if document]
    if not documents or not all(isinstance(each, dict) and each.get("kind") for each in documents):
        raise UsageError(f"{path} must hold Kubernetes objects")
    return documents


async def _verify(
    plane: ControlPlane, operator: Declarations, steps: list[list[Json]], options: Options
) -> Verification:
    with (
        tempfile.TemporaryDirectory() as folder,
        Progress(console=Console(stderr=True), transient=True) as bar,
    ):
        task = bar.add_task("Verifying", total=None)
        async with opened(plane, Path(folder)) as box:
            return await verified(
                box,
                operator,
                steps,
                options,
                [],
                None,
                lambda done, total: bar.update(task, completed=done, total=total),
            )
