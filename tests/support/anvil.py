"""Foundry's anvil, a second EVM implementation: `npm install -g @foundry-rs/anvil`."""

import contextlib
import os
import signal
import subprocess
import threading

import httpx


@contextlib.contextmanager
def anvil(*options, fund=()):
    """Yields the URL of a fresh chain on loopback, where the addresses in `fund` can pay for gas."""
    # npm's launcher starts anvil as its own child, so the whole group is ended.
    command = ["anvil", "--host", "127.0.0.1", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        drain = threading.Thread(target=process.stdout.read, daemon=True)
        try:
            url = "http://" + next(line for line in process.stdout if line.startswith("Listening on")).split()[-1]
            drain.start()
            for address in fund:
                rpc(url, "anvil_setBalance", address, hex(10**24))
            yield url
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            if drain.is_alive():
                drain.join()


def rpc(url, method, *params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx.post(url, json=request, trust_env=False).json()["result"]


def poster(url):
    client = httpx.Client(trust_env=False, headers={"Content-Type": "application/json"}, timeout=30)
    return lambda body: client.post(url, content=body).content
