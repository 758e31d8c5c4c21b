"""The command group, and how errors leave it."""

from typing import Any

import click

from kopfstand.cli.cluster import cluster
from kopfstand.cli.crd_check import crd_check
from kopfstand.cli.dev.command import dev
from kopfstand.cli.generate import crd_copy, crds, generate
from kopfstand.cli.kept import kept
from kopfstand.cli.loading import refusing_exits
from kopfstand.cli.migrate_storage import migrate_storage
from kopfstand.cli.models import models
from kopfstand.cli.new import new
from kopfstand.cli.owners import owners
from kopfstand.cli.plan import plan
from kopfstand.cli.release import release
from kopfstand.cli.verify import verify
from kopfstand.cli.why import why
from kopfstand.client.errors import ApiError, LoginError
from kopfstand.controlplane.binaries import ControlPlaneError
from kopfstand.model.errors import UsageError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with refusing_exits():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one.
        except (UsageError, ApiError, LoginError, ControlPlaneError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kopfstand")
def main() -> None:
    """Build, ship and inspect Kopfstand operators. To run one, use `kopf run`."""


for _command in (
    new,
    dev,
    cluster,
    crds,
    generate,
    crd_copy,
    crd_check,
    models,
    migrate_storage,
    plan,
    verify,
    why,
    kept,
    owners,
    release,
):
    main.add_command(_command)
