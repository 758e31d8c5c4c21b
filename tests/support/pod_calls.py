"""What the client's calls on pods must do, under any kubelet.

Each check is given a pod that runs `SERVER`.
"""

import asyncio
import hashlib

import pytest

from kopfstand import EvictionRefused, NotFound, Unavailable, UsageError
from kopfstand.testing import until

SERVER = """
import socketserver, sys
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
sys.stdout.buffer.write(b"one\\ntwo \\xff\\nthree\\n")
socketserver.ThreadingTCPServer(("0.0.0.0", 7000), Echo).serve_forever()
"""
PROBE = {"readinessProbe": {"tcpSocket": {"port": 7000}, "periodSeconds": 1, "timeoutSeconds": 20}}


def python(code, *arguments):
    return ["python3", "-c", code, *arguments]


async def exec_gives_the_code_and_both_streams(box, pod):
    done = await box.client.exec(
        pod, python("import sys; print('out'); sys.stderr.write('err'); sys.exit(7)")
    )
    assert (done.code, done.stdout, done.stderr) == (7, b"out\n", b"err")
    assert (await box.client.exec(pod["metadata"]["name"], python(""), container="main")).code == 0


async def arguments_meet_no_shell(box, pod):
    words = ["a b", "$(echo no); `x` | * &", "", "é=%20+\n", "'\""]
    done = await box.client.exec(pod, python("import sys; print(ascii(sys.argv[1:]))", *words))
    assert done.stdout.decode() == ascii(words) + "\n"
    with pytest.raises(UsageError, match="list of words"):
        await box.client.exec(pod, "echo no")


async def stdin_arrives_whole_and_ends(box, pod):
    command = python("import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())")
    for data in (bytes(range(256)) * 20_000, b""):
        done = await box.client.exec(pod, command, stdin=data, timeout=300)
        assert done.stdout.decode().strip() == hashlib.sha256(data).hexdigest()
    assert (await box.client.exec(pod, python("print(input())"), stdin="é\n")).stdout.decode() == "é\n"


async def a_hundred_megabytes_come_back(box, pod):
    done = await box.client.exec(
        pod, python("import sys\nfor n in range(100): sys.stdout.buffer.write(bytes([n]) * 10**6)")
    )
    assert (done.code, len(done.stdout)) == (0, 10**8)
    expected = b"".join(bytes([n]) * 10**6 for n in range(100))
    assert hashlib.md5(done.stdout).digest() == hashlib.md5(expected).digest()


async def a_timeout_is_an_error(box, pod):
    with pytest.raises(TimeoutError, match="has not ended"):
        await box.client.exec(pod, python("import time; time.sleep(600)"), timeout=0.5)


async def logs_are_text(box, pod):
    assert await box.client.logs(pod) == "one\ntwo \ufffd\nthree\n"
    assert await box.client.logs(pod, container="main", tail=1) == "three\n"


async def a_forward_takes_several_connections(box, pod):
    async def echoed(data):
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(data)
        answer = await reader.readexactly(len(data))
        writer.close()
        return answer

    async with box.client.forward(pod, 7000) as (host, port):
        sent = [b"x", bytes(range(256)) * 4000, b"\x58\x1b"]
        assert host == "127.0.0.1" and await asyncio.gather(*map(echoed, sent)) == sent
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(host, port)


async def a_missing_pod_is_not_found(box, pod):
    for call in (
        box.client.exec("none", ["true"]),
        box.client.logs("none"),
        box.client.evict("none"),
        box.client.forward("none", 1).__aenter__(),
    ):
        with pytest.raises(NotFound):
            await call


async def a_budget_refuses_an_eviction(box, pod):
    spec = {"minAvailable": 1, "selector": {"matchLabels": pod["metadata"]["labels"]}}
    budget = await box.apply(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec}
    )
    with pytest.raises(EvictionRefused):
        await asyncio.wait_for(box.client.evict(pod), 5)
    await box.client.delete(budget)
    await box.client.evict(pod)
    await box.gone(pod, 300)


async def a_pod_that_dies_gives_no_success(box, pod):
    running = asyncio.create_task(
        box.client.exec(pod, python("import time; open('/tmp/up', 'w'); time.sleep(600)"))
    )

    async def is_up():
        return not (await box.client.exec(pod, python("open('/tmp/up')"))).code

    await until(is_up, timeout=300)
    await box.client.delete(pod, grace_period=0)
    with pytest.raises(NotFound):
        await box.client.get("pods", pod["metadata"]["name"])
    [result] = await asyncio.wait_for(asyncio.gather(running, return_exceptions=True), 300)
    assert isinstance(result, Unavailable) or result.code == 137


# The first leave the pod running, and each of the last ends it.
HARMLESS = (
    exec_gives_the_code_and_both_streams,
    arguments_meet_no_shell,
    stdin_arrives_whole_and_ends,
    a_hundred_megabytes_come_back,
    a_timeout_is_an_error,
    logs_are_text,
    a_forward_takes_several_connections,
    a_missing_pod_is_not_found,
)
FINAL = a_budget_refuses_an_eviction, a_pod_that_dies_gives_no_success
