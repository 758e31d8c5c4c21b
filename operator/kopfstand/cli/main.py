"""The command group. A command is imported only when it is called."""

import importlib
from typing import Any

import click

# The module of each command, and the first sentence of its help.
COMMANDS = {
    "new": ("new", "Start an operator in ./NAME, with tests, a Dockerfile, its CRD and a chart."),
    "dev": ("dev.command", "Run an operator on a throwaway API server, and start it again on each save."),
    "cluster": (
        "cluster",
        "Run a real, throwaway API server on loopback: for as long as COMMAND runs, or until Ctrl-C.",
    ),
    "crds": ("generate", "Print the CRDs, for `kubectl apply -f -`."),
    "generate": ("generate", "Write the CRDs, the Helm chart and the reference pages."),
    "crd-copy": ("generate", "Copy CRDs into someone else's chart."),
    "crd-check": ("crd_check", "Fail on CRD changes that would break stored objects or clients."),
    "models": (
        "models",
        "Print typed models for the CRDs in SOURCE, which is a file, a folder or `cluster`.",
    ),
    "migrate-storage": (
        "migrate_storage",
        "Rewrite every object of KIND in the storage version, so that its other versions can be removed.",
    ),
    "plan": ("plan", "Run one pass on a live object, and show what it would change."),
    "verify": ("verify", "Find crash and ordering bugs, on a throwaway API server."),
    "why": ("why", "Show why an object is, or is not, ready."),
    "kept": (
        "kept",
        "List the data that has outlived its owner or is held, with how to get it back or be rid of it.",
    ),
    "owners": ("owners", "Show which manager owns which field of an object."),
    "release": (
        "release",
        "Remove one operator's finalizer, and no other, from objects whose operator is gone.",
    ),
}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"kopfstand.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, COMMANDS[name][1]) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> Any:
        from kopfstand.cli.errors import as_click_errors

        with as_click_errors():
            return super().invoke(ctx)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kopfstand")
def main() -> None:
    """Build, ship and inspect Kopfstand operators. To run one, use `kopf run`."""
