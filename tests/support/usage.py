"""What a process has cost so far, from Linux's /proc."""

import os
import re
from pathlib import Path


def cpu_seconds(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(process, peak=False):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[1]) * 1024 / 1e6


def open_files(process):
    """Nearly all of them are connections."""
    return len(list(Path(f"/proc/{process.popen.pid}/fd").iterdir()))
