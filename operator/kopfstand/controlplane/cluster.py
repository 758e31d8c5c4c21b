"""A cluster to test against."""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from kopfstand.controlplane.binaries import program
from kopfstand.model.json import Json


class Cluster:
    """The cluster of one kubeconfig, which you name. The `cluster` fixture gives one.

    Attributes:
        kubeconfig: The path of that file.
    """

    def __init__(self, kubeconfig: str | os.PathLike[str]) -> None:
        self.kubeconfig = Path(kubeconfig)
        self._version: str | None = None

    def environment(self) -> dict[str, str]:
        """Return the environment in which a process uses this cluster, and finds kubectl and helm."""
        path = os.pathsep.join([str(program("kubectl", self._version).parent), os.environ.get("PATH", "")])
        # kubectl would fill ~/.kube/cache with a folder for each port that we ever used.
        cache = {"KUBECACHEDIR": str(self.kubeconfig.with_name("cache"))}
        return {**os.environ, **cache, "KUBECONFIG": str(self.kubeconfig), "PATH": path}

    def run(self, *command: str | os.PathLike[str], input: str | None = None) -> str:
        """Run a command such as kubectl or helm on this cluster, and return its output.

        Raises:
            AssertionError: The command failed. The text has its output.

        Example:
            sandbox.cluster.run("kubectl", "get", "namespaces")
        """
        done = subprocess.run(
            command, input=input, env=self.environment(), capture_output=True, text=True, timeout=600
        )
        if done.returncode:
            raise AssertionError(
                f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr}{done.stdout}"
            )
        return done.stdout


def connection_of(cluster: Cluster) -> Json:
    """How to reach it, as a kubeconfig's `cluster` entry."""
    return _current(cluster)["clusters"][0]["cluster"]  # type: ignore[no-any-return]


def user_of(cluster: Cluster) -> Json:
    """Its credentials, as a kubeconfig's `user` entry."""
    return _current(cluster)["users"][0]["user"]  # type: ignore[no-any-return]


@functools.cache
def _current(cluster: Cluster) -> Any:
    return json.loads(cluster.run("kubectl", "config", "view", "--minify", "--flatten", "--output=json"))
