"""Building the images with buildah, which needs no engine. Their base is a Debian root, not a registry's."""

import os
import shutil
import subprocess
from pathlib import Path

from kopfstand.controlplane.binaries import cache_folder, fetched
from tests.support.process import BIN, ROOT

LAST_RELEASE = "86d0ecd"
_TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


def debian_root(name, packages):
    """A minimal Debian with these packages. It is made once, and kept in the user's cache."""
    root = cache_folder() / "node" / name
    if not (complete := root.with_suffix(".complete")).exists():
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(parents=True)
        run("debootstrap", "--variant=minbase", f"--include={','.join(packages)}", "bookworm", root)
        for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / unused)
        complete.touch()
    return root


def build_all(folder):
    """Write an archive of each image to `folder/images`, and beside it the projects with their charts."""
    store = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "vfs"]
    build = [
        "buildah",
        *store,
        "bud",
        "--isolation=chroot",
        "--pull-never",
        "--build-arg=BASE=localhost/base",
    ]

    def image(name, context, dockerfile=None):
        if dockerfile:
            (folder / "Dockerfile").write_text(dockerfile)
        run(*build, f"--tag={name}", *["--file", folder / "Dockerfile"] * bool(dockerfile), context)

    root = debian_root("base", ["python3", "python3-venv", "ca-certificates"])
    # pip must trust in the build what it trusts on this host.
    shutil.copy(_TRUSTED, root / _TRUSTED.relative_to("/"))
    image("base", root, f"FROM scratch\nCOPY . /\nENV PATH=/usr/bin:/usr/sbin PIP_CERT={_TRUSTED}\n")

    (empty := folder / "empty").mkdir()
    image("pause:1", empty, 'FROM localhost/base\nUSER 65535\nENTRYPOINT ["sleep", "infinity"]\n')
    shutil.copy(fetched("traefik", ["traefik 3.*"]) / "traefik", empty)
    image("traefik:1", empty, 'FROM localhost/base\nCOPY traefik /\nENTRYPOINT ["/traefik"]\n')

    image("ingress:new", ROOT)
    (old := folder / "old").mkdir()
    run("tar", "-x", "-C", old, input=subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=ROOT))
    image("ingress:old", old)

    run(BIN / "kopfstand", "new", "page", cwd=folder)
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    words = "IMAGE=page:new", f"BUILD={' '.join(map(str, build))}"
    run("make", "image", *words, cwd=folder / "page", env=environment)

    (folder / "images").mkdir()
    for name in ("pause:1", "traefik:1", "ingress:new", "ingress:old", "page:new"):
        archive = folder / "images" / f"{name.replace(':', '-')}.tar"
        run("buildah", *store, "push", "-D", name, f"docker-archive:{archive}:localhost/{name}")
    shutil.rmtree(folder / "store")
