"""What a container sees of this machine's files, as arguments for bubblewrap.

It sees the machine's own folders, which stand in for its image, and cannot change them. It can write to its
volumes, and to a root folder of its own that goes when it ends. That has /tmp, /var and /run.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kopfstand.node.volumes import Mount

_ROOT = Path("/")
_OWN = [Path(name) for name in ("/proc", "/dev", "/tmp", "/run", "/var", "/srv", "/mnt", "/data")]
_MADE = "/tmp", "/run", "/var/tmp", "/var/lib", "/var/log"


def filesystem_of(programs: Path, mounts: Sequence[Mount], working_folder: str) -> list[str]:
    """The arguments that make a container's files. `programs` is the folder that is first on its PATH."""
    # The programs in a `bin` look for their libraries beside it.
    prefix = programs.parent if programs.name == "bin" else programs
    image = [Mount(prefix, str(prefix))] if _is_own(prefix) and prefix not in _OWN else []
    placed = {_resolved(mount.target): mount for mount in (*image, *mounts)}
    new = [path for path in (*placed, _resolved(working_folder)) if not os.path.lexists(path)]
    arguments = list(_of_machine(_ROOT, new))
    arguments += ["--proc", "/proc", "--dev", "/dev", "--symlink", "/run", "/var/run"]
    for name in _MADE:
        arguments += ["--dir", name]
    for target, mount in sorted(placed.items()):
        arguments += ["--ro-bind" if mount.is_read_only else "--bind", str(mount.source), str(target)]
    return [*arguments, "--dir", working_folder, "--chdir", working_folder]


def _is_own(path: Path) -> bool:
    return any(map(path.is_relative_to, _OWN))


def _resolved(target: str) -> Path:
    """Where a path leads in the container, which has the machine's links."""
    path = _ROOT / target
    if path.is_relative_to("/var/run"):
        return Path("/run", path.relative_to("/var/run"))
    return path if _is_own(path) else Path(os.path.realpath(path))


def _of_machine(folder: Path, new: Sequence[Path]) -> Iterator[str]:
    """Show each entry of a folder. One that is to get something `new` is made anew, around its entries."""
    for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
        if entry in _OWN:
            continue
        if entry.is_symlink():
            yield from ("--symlink", str(entry.readlink()), str(entry))
        elif any(entry in path.parents for path in new):
            yield from ("--dir", str(entry), *_of_machine(entry, new))
        else:
            yield from ("--ro-bind-try", str(entry), str(entry))
