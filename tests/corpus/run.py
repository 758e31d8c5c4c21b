"""`make corpus`: `kopfstand verify` finds each planted bug, and accuses none of the sound operators."""

import argparse
import concurrent.futures
import json
import os
import re
import shlex
import subprocess
import sys
import time

from tests.support.process import BIN, ROOT

NOTES = "--setup=tests/corpus/crd.yaml", "--wait=12", "tests/corpus/note.1.yaml", "tests/corpus/note.2.yaml"
SITES = [f"tests/corpus/site.{number}.yaml" for number in (1, 2, 3)]


def plain_kopf(variant):
    return variant, ["--command=kopf run --standalone -A tests/corpus/plain_kopf.py", *NOTES]


def shell(variant):
    return variant, [f"--command=sh tests/corpus/loop.sh {shlex.quote(variant)}", *NOTES]


def ours(variant):
    return variant, ["tests/corpus/ours.py", *SITES, "--observe=ours:observe"]


# Each with words that its finding must have.
BUGS = {
    "kopf regenerates": (plain_kopf("regenerates"), "held a random value"),
    "kopf assumes": (plain_kopf("assumes that it is done"), "(ConfigMap/memo: is missing|status.text)"),
    "kopf never repairs": (plain_kopf("never repairs"), "ConfigMap/memo: is missing"),
    "kopf duplicates": (plain_kopf("duplicates"), "should not exist"),
    "kopf trusts": (plain_kopf("trusts its cache"), "(should not exist|status.made)"),
    "shell marks": (shell("marks first"), "(ConfigMap/memo: is missing|data.text)"),
    "shell ignores": (shell("ignores edits"), "data.text"),
    "ours duplicates": (ours("duplicate"), "observed"),
    "ours regenerates": (ours("regenerates"), "Secret/s.data.password: (held a random value|was made anew)"),
    "ours misses edits": (ours("edge"), "text"),
    "ours swallows": (ours("swallows"), "ConfigMap/note"),
    "ours gives up": (ours("gives up"), "Ready"),
    "ours leaks": (ours("leaks"), "(left behind|not as it was)"),
}
SOUND = {
    "kopf with children": plain_kopf("sound"),
    "kopf that cleans up": plain_kopf("cleans up"),
    "shell": shell("sound"),
    "ours": ours("sound"),
    "greeter": ("", ["examples/greeter.py", "examples/greeting.yaml"]),
    "upgrade": (
        "",
        ["tests/support/databases.py", "tests/corpus/database.1.yaml", "tests/corpus/database.2.yaml"],
    ),
}


def verified(operator, *more):
    """The exit code, and the report."""
    variant, words = operator
    command = [BIN / "kopfstand", "verify", "--first", *words, "--output=json", "--budget=3000", *more]
    environment = os.environ | {"VARIANT": variant, "PYTHONPATH": f"{ROOT / 'operator'}:{ROOT}"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=4000)
    return done.returncode, json.loads(done.stdout or json.dumps({"problem": done.stderr}))


def judged(name, seed):
    started = time.monotonic()
    code, report = verified(BUGS[name][0] if name in BUGS else SOUND[name], f"--seed={seed}")
    is_right = (
        code == 1 and re.search(BUGS[name][1], report["finding"].partition("What is wrong")[2])
        if name in BUGS
        else code == 0
    )
    runs = report.get("failed") or f"{len(report.get('explored', ()))} runs"
    print(
        f"{'right' if is_right else 'WRONG'}: {name}, seed {seed}: {runs}, {time.monotonic() - started:.0f} "
        "s",
        flush=True,
    )
    if not is_right:
        print(report.get("finding") or report.get("problem"), flush=True)
    return bool(is_right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*BUGS, *SOUND], default=[*BUGS, *SOUND])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10), help="for the sound ones")
    parser.add_argument("--at-once", type=int, default=2)
    options = parser.parse_args()
    work = [(name, 0) for name in options.only if name in BUGS]
    work += [(name, seed) for seed in options.seeds for name in options.only if name in SOUND]
    with concurrent.futures.ThreadPoolExecutor(options.at_once) as pool:
        sys.exit(not all(list(pool.map(lambda each: judged(*each), work))))


if __name__ == "__main__":
    main()
