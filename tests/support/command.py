"""Runs the real command."""

import os
import socket
import subprocess
import sys

from tests.support.data import ROOT

COMMAND = [sys.executable, "-m", "shardwell"]


def shardwell(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False, **options
    )


def run_python(code, *arguments, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(*arguments, processes=2):
    """On loopback only."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    address = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", processes, *address, *arguments]
    done = subprocess.run(
        list(map(str, command)), env=os.environ | loopback, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


TENSORFLOW = ROOT / ".venv-tensorflow" / ("Scripts" if os.name == "nt" else "bin") / "python"


def tensorflow(code, folder):
    """TensorFlow has an environment of its own, which `make test` sets up."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2", "CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
    done = subprocess.run(
        [TENSORFLOW, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
