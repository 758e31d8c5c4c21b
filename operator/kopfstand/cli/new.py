"""`kopfstand new`."""

import contextlib
import importlib.metadata
import io
import json
import keyword
import re
import string
import sys
from pathlib import Path

import click
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kopfstand.cli.generate import generate
from kopfstand.model.errors import UsageError

_TEMPLATE = Path(__file__).with_name("project")
_LAYOUTS = Path(__file__).with_name("layouts")
# The new module imports these names, so its kind cannot have one of them.
_IMPORTED = (
    "Annotated",
    "Column",
    "Context",
    "Field",
    "Model",
    "ObjectMeta",
    "Operator",
    "Resource",
    "Status",
    "V1ConfigMap",
)


class _Template(string.Template):
    # Makefiles are full of dollars.
    delimiter = "@@"


@click.command()
@click.argument("name")
@click.option("--kind", help="The resource's kind. By default, NAME in CamelCase.")
@click.option("--group", help="Its API group. By default, NAME.example.com.")
@click.option("--package", is_flag=True, help="Lay it out as a package of several modules.")
@click.pass_context
def new(context: click.Context, name: str, kind: str | None, group: str | None, package: bool) -> None:
    """Start an operator in ./NAME, with tests, a Dockerfile, its CRD and a chart."""
    if not re.fullmatch("[a-z]([-_a-z0-9]{0,38}[a-z0-9])?", name):
        raise UsageError(f"{name!r} cannot name a project: use up to 40 of a-z, 0-9 and '-', like 'web-site'")
    slug, module = name.replace("_", "-"), name.replace("-", "_")
    taken = {*sys.stdlib_module_names, *importlib.metadata.packages_distributions()}
    if keyword.iskeyword(module) or module in taken:
        module += "_operator"
    kind = kind or slug.removesuffix("-operator").title().replace("-", "")
    if not re.fullmatch("[A-Z][A-Za-z0-9]{0,49}", kind) or keyword.iskeyword(kind) or kind in _IMPORTED:
        raise UsageError(f"{kind!r} cannot name a kind here: choose one with --kind, like --kind WebSite")
    group = group or f"{slug}.example.com"
    if not re.fullmatch(r"([a-z0-9]([-a-z0-9]*[a-z0-9])?\.)+[a-z]+", group):
        raise UsageError(f"{group!r} is not an API group: use a domain that you own, like 'web.example.com'")
    project = Path(name)
    if project.exists() and (project.is_file() or any(project.iterdir())):
        raise UsageError(f"{project} already exists: choose another name, or empty it")

    values = {"name": slug, "module": module, "kind": kind, "group": group, "source": _origin()}
    values |= _layout(module, package) | {"pins": _pins(), "python": "{}.{}".format(*sys.version_info)}
    for folder in (_TEMPLATE, _LAYOUTS / ("package" if package else "module")):
        for source in sorted(folder.rglob("*.in")):
            relative = str(source.relative_to(folder).with_suffix(""))
            path = project / relative.replace("MODULE", module).replace("DOT", ".")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                _Template(source.read_text(encoding="utf-8")).substitute(values), encoding="utf-8"
            )
    sys.path.insert(0, str(project.resolve()))
    code = {"modules": (f"{module}.handlers",)} if package else {"files": (f"{module}.py",)}
    with contextlib.chdir(project), contextlib.redirect_stdout(io.StringIO()):
        context.invoke(generate, **code, crd_folder=Path("crds"), chart=Path("chart"), docs=Path("docs"))
    click.echo(
        f"Created {project}/. The operator is {values['main']}. Next:\n\n  cd {project}\n  pytest\n  make dev"
    )


def _layout(module: str, package: bool) -> dict[str, str]:
    """What the files that both layouts share have to say about the source."""
    if package:
        run = ["-m", f"{module}.handlers"]
        packaging = f'[tool.setuptools.packages.find]\ninclude = ["{module}*"]'
    else:
        run = [f"{module}.py"]
        packaging = f'[tool.setuptools]\npy-modules = ["{module}"]'
    return {
        "run": " ".join(run),
        "arguments": ", ".join(f'"{word}"' for word in run),
        "main": f"{module}/" if package else f"{module}.py",
        "sources": module if package else "*.py",
        "copy": f"{module} {module}" if package else "*.py ./",
        "packaging": packaging,
    }


def _pins() -> str:
    """The installed version of each package that Kopfstand needs at run time, as lines of constraints."""
    pins: dict[str, str] = {}
    wanted = ["kopfstand"]
    while wanted:
        for each in map(Requirement, importlib.metadata.requires(wanted.pop()) or ()):
            name = canonicalize_name(each.name)
            if name not in pins and (not each.marker or each.marker.evaluate({"extra": ""})):
                with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                    pins[name] = importlib.metadata.version(name)
                    wanted.append(name)
    return "\n".join(f"{name}=={version}" for name, version in sorted(pins.items()))


def _origin() -> str:
    """The URL that this copy was installed from. The bare name would fetch a stranger's package, or none."""
    record = importlib.metadata.distribution("kopfstand").read_text("direct_url.json")
    if not record:
        raise UsageError(
            "cannot tell where this Kopfstand came from, and the project must depend on that: "
            "reinstall it from a path, a wheel file or a git URL"
        )
    origin = json.loads(record)
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        # Older pips refuse a requirement whose URL has no host.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    return url + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")
