"""`kopfstand cluster`."""

import contextlib
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click

from kopfstand.cli.signals import end_in_order_on_signals
from kopfstand.controlplane.binaries import DEFAULT_VERSION
from kopfstand.controlplane.plane import ControlPlane
from kopfstand.model.errors import UsageError

# How many seconds the command gets to stop. That is more than an operator takes to drain.
_GRACE = 30


def _images_in(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(
            f"write NAME=FOLDER, like postgres=/usr/lib/postgresql/18/bin, and not {wrong[0]!r}"
        )
    return dict(text.split("=", 1) for text in texts)


image_option = click.option(
    "--image",
    "images",
    multiple=True,
    metavar="NAME=FOLDER",
    callback=_images_in,
    help="Run this image's containers as processes, with FOLDER first on their PATH.",
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--kubernetes", "version", metavar="VERSION", help=f"By default, {DEFAULT_VERSION}.")
@click.option("--controllers", is_flag=True, help="Also collect garbage and delete namespaces.")
@click.option(
    "--pods", is_flag=True, help="Run those, the controllers of workloads, the scheduler and a node."
)
@image_option
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def cluster(
    version: str | None, controllers: bool, pods: bool, images: dict[str, str], command: tuple[str, ...]
) -> None:
    """Run a real, throwaway API server on loopback: for as long as COMMAND runs, or until Ctrl-C."""
    end_in_order_on_signals()
    with ControlPlane(version=version, controllers=controllers, pods=pods, images=images) as plane:
        if command:
            raise click.exceptions.Exit(_run(command, plane.environment()))
        export = export_line(plane)
        with contextlib.suppress(KeyboardInterrupt):
            click.echo("The control plane is ready. Ctrl-C ends it. In another shell:", err=True)
            click.echo(export)
            signal.pause()


def export_line(plane: ControlPlane) -> str:
    """The command with which another shell uses this control plane, and finds kubectl and helm."""
    tools = plane.environment()["PATH"].partition(":")[0]
    return f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))} PATH={shlex.quote(tools)}:$PATH"


def _run(command: tuple[str, ...], environment: dict[str, str]) -> int:
    # So that `kopf` is found even if the virtual environment was not activated.
    environment["PATH"] += f":{Path(sys.executable).parent}"
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    # An interactive shell uses Ctrl-C for its own jobs, and a terminal sends it to the command anyway.
    signal.signal(signal.SIGINT, lambda *_: None if _has_terminal() else process.send_signal(signal.SIGINT))
    try:
        code = process.wait()
        return code if code >= 0 else 128 - code
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        process.kill()


def _has_terminal() -> bool:
    return sys.stdin.isatty() or sys.stderr.isatty()
