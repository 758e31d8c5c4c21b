"""Going behind the API server's back, to its storage."""

import json
import shutil

from kopfstand.controlplane.binaries import program


def offline(plane, action):
    """Stop the control plane, call `action` with etcd's data folder, and start it again."""
    plane._servers.pop("kube-apiserver").kill()
    etcd = plane._servers.pop("etcd")._process
    etcd.terminate()
    etcd.wait(30)
    action(plane._folder / "etcd")
    plane._launch("etcd", *etcd.args[1:])
    plane._start_api_server()


def back_up(plane, copy):
    offline(plane, lambda data: shutil.copytree(data, copy))


def restore(plane, copy):
    offline(plane, lambda data: (shutil.rmtree(data), shutil.copytree(copy, data)))


def store(plane, path, obj):
    """Put an object into etcd as it is, with the uid and `managedFields` that no request could set."""
    endpoint = f"--endpoints=http://127.0.0.1:{plane._etcd_port}"
    plane.run(program("etcdctl"), endpoint, "put", f"/registry/{path}", input=json.dumps(obj))
