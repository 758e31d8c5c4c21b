"""`kopfstand crds`, `generate` and `crd-copy`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import click
import yaml

from kopfstand.cli.loading import Loaded, load_source, source_arguments
from kopfstand.cli.samples import objects_in
from kopfstand.controlplane.binaries import helm
from kopfstand.manifests.chart.contents import chart_files
from kopfstand.manifests.chart.crd_templates import copy_into
from kopfstand.manifests.chart.disowned import warnings_of_disowned
from kopfstand.manifests.crd.definition import stored_only
from kopfstand.manifests.files import HEADER, Files, generated, read, stale, write
from kopfstand.manifests.rbac import grants_for_kopf, kind_defined_by
from kopfstand.manifests.reference import page_for
from kopfstand.manifests.yaml import to_stream, to_yaml
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.testing.staging import crds_among

_FOLDER = click.Path(file_okay=False, path_type=Path)
_check_option = click.option("--check", is_flag=True, help="Write nothing, and fail if anything is stale.")


def _some(definitions: list[Json]) -> list[Json]:
    if not definitions:
        raise UsageError("found no Resource class that needs a CRD")
    return definitions


@click.command()
@source_arguments
@click.option("--stored-only", "only_stored", is_flag=True, help="Leave out versions that need a converter.")
def crds(files: tuple[str, ...], modules: tuple[str, ...], only_stored: bool) -> None:
    """Print the CRDs, for `kubectl apply -f -`."""
    definitions = _some(load_source(files, modules).crds())
    if only_stored:
        definitions = [stored_only(crd) for crd in definitions]
    elif any("conversion" in crd["spec"] for crd in definitions):
        note = (
            "Converting needs the webhook that the chart installs. For a local `kopf run`, add --stored-only."
        )
        click.echo(note, err=True)
    click.echo(to_stream(definitions), nl=False)


def _require_no_conversion(definitions: list[Json], what: str) -> None:
    for crd in definitions:
        if "conversion" in crd["spec"]:
            name = crd["metadata"]["name"]
            raise UsageError(f"{what} cannot carry the webhook that converts {name}: install its own chart")


@click.command()
@source_arguments
@click.option("--crds", "crd_folder", type=_FOLDER, metavar="DIR", help="One file for each CRD.")
@click.option("--chart", type=_FOLDER, metavar="DIR", help="The Helm chart.")
@click.option(
    "--manifests",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The chart rendered for `kubectl apply`, without its webhooks. Needs --chart.",
)
@click.option("--docs", type=_FOLDER, metavar="DIR", help="A Markdown reference page for each CRD.")
@click.option(
    "--own-crd",
    "own_crds",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file with CRDs of your own, for the chart to carry. kopf gets the rights to handle their kinds.",
)
@click.option("--disown", is_flag=True, help="Accept that children of a kind which has left owns= stay.")
@_check_option
def generate(
    files: tuple[str, ...],
    modules: tuple[str, ...],
    crd_folder: Path | None,
    chart: Path | None,
    manifests: Path | None,
    docs: Path | None,
    own_crds: tuple[Path, ...],
    disown: bool,
    check: bool,
) -> None:
    """Write the CRDs, the Helm chart and the reference pages. Your own templates and values are kept."""
    if not (chart or crd_folder or docs) or (manifests and not chart):
        raise click.UsageError(
            "say where to write: --crds DIR, --chart DIR or --docs DIR; --manifests needs --chart"
        )
    loaded = load_source(files, modules)
    definitions = loaded.crds()
    wanted: Files = {}
    if crd_folder:
        texts = {
            crd_folder / f"{crd['metadata']['name']}.yaml": HEADER + to_yaml(_never_pruned(crd))
            for crd in definitions
        }
        wanted |= generated(texts, crd_folder.glob("*.yaml"))
    if docs:
        pages = {docs / f"{crd['metadata']['name']}.md": page_for(crd) for crd in definitions}
        wanted |= generated(pages, docs.glob("*.md"))
    if chart:
        arguments = [word for module in modules for word in ("-m", module)]
        arguments += map(_path_in_image, files)
        carried = crds_among([each for path in own_crds for each in objects_in(path)])
        if own_crds and not carried:
            raise UsageError(f"{own_crds[0]} has no CustomResourceDefinition")
        definitions = [*definitions, *carried]
        loaded.operator().grants += grants_for_kopf([*map(kind_defined_by, carried)])
        own = chart_files(loaded.operator(), definitions, arguments, chart)
        wanted |= own
        if manifests:
            _require_no_conversion(definitions, "--manifests")
            wanted |= generated({manifests: HEADER + _rendered(loaded.operator().slug, chart, own)}, ())
    if not definitions:
        _refuse_empty(loaded, wanted)
    if chart and not disown and (losses := [*warnings_of_disowned(loaded.operator(), chart)]):
        raise UsageError(
            "\n".join([*losses, "Nothing was written. To accept this, run the command once with --disown."])
        )
    _finish(wanted, check)


def _path_in_image(file: str) -> str:
    """The image has the project's files in its working directory, where an outside path means nothing."""
    path = Path(file)
    return path.name if path.is_absolute() or ".." in path.parts else path.as_posix()


def _never_pruned(crd: Json) -> Json:
    """Argo CD would delete a CRD whose file has gone, and with it all of its objects."""
    annotations = crd["metadata"].get("annotations", {}) | {"argocd.argoproj.io/sync-options": "Prune=false"}
    return crd | {"metadata": crd["metadata"] | {"annotations": annotations}}


def _refuse_empty(loaded: Loaded, wanted: Files) -> None:
    """Unless the operator handles only others' kinds, the wrong file was named or an import is missing."""
    lost = [
        path
        for path, text in wanted.items()
        if text is None and (path.suffix == ".md" or "kind: CustomResourceDefinition" in (read(path) or ""))
    ]
    if lost or not any(each.handlers or each.webhooks or each.grants for each in loaded.operators):
        stays = f", so {lost[0]} is not removed" if lost else ""
        raise UsageError(
            f"found no Resource class that needs a CRD{stays}: name the file or the module that declares "
            "the handlers, pass --own-crd for a plain kopf operator, or remove the files by hand if you "
            "have really dropped the last kind"
        )


@click.command("crd-copy")
@source_arguments
@click.option("--chart", type=_FOLDER, metavar="DIR", required=True, help="The chart to copy into.")
@_check_option
def crd_copy(files: tuple[str, ...], modules: tuple[str, ...], chart: Path, check: bool) -> None:
    """Copy CRDs into someone else's chart. Without FILE or -m, those of the ingress operator."""
    if not files and not modules:
        modules = ("kopfstand_ingress",)
    definitions = _some(load_source(files, modules).crds())
    _require_no_conversion(definitions, "another chart")
    _finish(copy_into(definitions, chart), check)


def _finish(wanted: Files, check: bool) -> None:
    if not check:
        for path in write(wanted):
            click.echo(f"{'removed' if wanted[path] is None else 'wrote'} {path}")
    elif outdated := stale(wanted):
        raise UsageError(
            "run this again without --check, as these are stale:" + "".join(f"\n  {p}" for p in outdated)
        )


def _rendered(name: str, chart: Path, wanted: Files) -> str:
    """The chart's manifests. Helm renders a copy with the `wanted` files, so that --check changes nothing."""
    namespace = f"{name[:56].rstrip('-')}-system"
    with tempfile.TemporaryDirectory() as folder:
        if chart.is_dir():
            shutil.copytree(chart, folder, dirs_exist_ok=True)
        write({folder / path.relative_to(chart): text for path, text in wanted.items()})
        # A webhook needs a private key, which has no place in a committed file.
        command = [str(helm()), "template", name, folder, "-n", namespace, "--set=webhook.enabled=false"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"helm cannot render {chart}: {done.stderr.strip()}")
    head = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    return to_stream([head, *filter(None, yaml.safe_load_all(done.stdout))])
