"""Finding and merging kubeconfig files, by client-go's rules.

kubernetes_asyncio's loader lets the last file win where kubectl lets the first, and ignores many keys, so
the rules are here. What kubectl would honour and we cannot is refused by name.
"""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kubernetes_asyncio.config import incluster_config

from kopfstand.client.errors import LoginError
from kopfstand.model.json import Json

PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Entry(NamedTuple):
    """One named cluster, user or context, with its paths made absolute, and the file that it is from."""

    name: str
    values: Json
    file: Path | None = None


class Login(NamedTuple):
    """The chosen context, with the cluster and the user that it names."""

    context: str | None
    namespace: str
    cluster: Entry
    user: Entry


def kubeconfig_paths(named: str | None) -> list[Path]:
    """The files that exist, among those `named` as in $KUBECONFIG, or else the default one."""
    paths = dict.fromkeys(filter(None, (named or "~/.kube/config").split(os.pathsep)))
    files = (Path(os.path.expanduser(path)).absolute() for path in paths)  # noqa: PTH111
    return [file for file in files if file.exists()]


def read_login(files: Sequence[Path], context: str | None) -> Login | None:
    """The login of `context`, or of the current one. It is None if the files choose no context at all."""
    return login_in([(file, parse_kubeconfig(file.read_bytes(), str(file))) for file in files], context)


def login_in(documents: Sequence[tuple[Path, Json]], context: str | None) -> Login | None:
    """The same, from the content of each file. This reads no file."""
    sections: dict[str, dict[str, Entry]] = {"cluster": {}, "user": {}, "context": {}}
    for file, document in documents:
        context = context or document.get("current-context")
        for section, entries in sections.items():
            for item in document.get(f"{section}s") or ():
                name = str(item.get("name") or "")
                # The first file that has a name wins, with its whole entry.
                entries.setdefault(name, Entry(name, _located(item.get(section) or {}, file.parent), file))
    if not context:
        return None
    if str(context) not in sections["context"]:
        raise LoginError(f"it has no context {context!r}")
    chosen = sections["context"][str(context)].values
    cluster_name, user_name = str(chosen.get("cluster", "")), str(chosen.get("user", ""))
    cluster = sections["cluster"].get(cluster_name)
    if not cluster or not cluster.values.get("server"):
        raise LoginError(f"it has no server for the cluster {cluster_name!r}")
    if user_name and user_name not in sections["user"]:
        raise LoginError(f"it has no user {user_name!r}")
    user = sections["user"].get(user_name, Entry("", {}))
    return Login(str(context), str(chosen.get("namespace", "default")), cluster, user)


def pod_login() -> Login:
    """The login of the pod's service account."""
    host, token = os.environ["KUBERNETES_SERVICE_HOST"], Path(incluster_config.SERVICE_TOKEN_FILENAME)
    address = f"[{host}]" if ":" in host else host
    cluster = {
        "server": f"https://{address}:{os.environ.get('KUBERNETES_SERVICE_PORT', 443)}",
        "certificate-authority": incluster_config.SERVICE_CERT_FILENAME,
    }
    namespace = token.with_name("namespace").read_text().strip()
    return Login(None, namespace, Entry("", cluster), Entry("", {"tokenFile": str(token)}))


def parse_kubeconfig(content: bytes, file: str) -> Json:
    """One file's content. An error gives the place and never the text, which may be a token."""
    if content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        # JSON may be indented with tabs, which PyYAML refuses.
        content = content.replace(b"\t", b" ")
    try:
        document = yaml.safe_load(content) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", at line {mark.line + 1}" if mark else ""
        raise LoginError(f"{file} is not valid YAML{place}") from None
    if not isinstance(document, dict):
        raise LoginError(f"{file} is not a kubeconfig")
    return document


def file_or_data(values: Json, key: str) -> bytes:
    """What an entry gives for `key`, either as a file or inline under `key-data`."""
    if key in values and f"{key}-data" in values:
        raise LoginError(f"it has both {key} and {key}-data")
    if key in values:
        return Path(values[key]).read_bytes()
    try:
        return base64.b64decode("".join(values.get(f"{key}-data", "").split()), validate=True)
    except ValueError:
        raise LoginError(f"its {key}-data is not base64") from None


def _located(values: Json, folder: Path) -> Json:
    """An entry without its empty values, and with each path taken from the folder of its own file."""
    located: dict[str, Any] = {key: value for key, value in values.items() if value}
    located |= {key: str(folder / located[key]) for key in PATH_KEYS if key in located}
    command = located.get("exec", {}).get("command") or ""
    if os.sep in command:
        located["exec"] = located["exec"] | {"command": str(folder / command)}
    return located
