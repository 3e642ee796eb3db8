"""The manual's steps on separate hosts, each a network namespace with its own folder, over anvil, Redis and S3."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from support.manual import shown
from support.operators import CURL, ask, create_run, deploy, rpc, serve
from support.ports import wait_until
from support.tor import Namespace

HUB = "10.0.0.1"
RPC_URL, S3_URL = f"http://{HUB}:8545", f"http://{HUB}:9000"
S3 = {"AWS_ENDPOINT_URL": S3_URL, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}


@contextmanager
def hosts(count):
    """The hub, then `count` hosts from 10.0.0.2 on, joined by a bridge that reaches nothing else."""
    with ExitStack() as stack:
        hub, *others = all_hosts = [Namespace(S3) for _ in range(1 + count)]
        for host in all_hosts:
            stack.callback(host.close)
        hub.run(["sh", "-ec", f"ip link add hub type bridge; ip address add {HUB}/24 dev hub; ip link set hub up"])
        for number, host in enumerate(others, 2):
            wire = f"ip link add to{number} type veth peer name eth0 netns {host.pid}"
            hub.run(["sh", "-ec", f"{wire}; ip link set to{number} master hub up"])
            host.run(["sh", "-ec", f"ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up"])
        yield all_hosts


def skewed(hours):
    """Goes before a `python -c` command, and runs that with a wrong clock."""
    patch = f"real = time.time_ns; time.time_ns = lambda: real() + {hours} * 3600 * 10**9"
    patch += "; time.time = lambda: time.time_ns() / 1e9"
    return sys.executable, "-c", f"import sys, time; {patch}; del sys.argv[:3]; exec(sys.argv[0])"


@pytest.mark.services
def test_strangers_deploy_stake_create_mine_and_claim_through_faults(tmp_path):
    with hosts(6) as (hub, *machines, worker_host, miner_host):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        hub.start(["anvil", "--host", HUB, "--block-time", "0.5"], **quiet)
        hub.start(["redis-server", "--bind", HUB, "--protected-mode", "no", "--save", "", "--dir", tmp_path], **quiet)
        hub.start([sys.executable, "-m", "moto.server", "--host", HUB, "--port", "9000"], **quiet)
        hub.run([*CURL, "-X", "PUT", f"{S3_URL}/blobs"])

        folders = [tmp_path / f"validator{index}" for index in range(4)]
        urls = [f"http://10.0.0.{2 + index}:8640" for index in range(4)]
        init = shown("gradmint validator init")
        addresses = [ask(m, *init, "--dir", f)["address"] for m, f in zip(machines, folders, strict=True)]
        for address in addresses:
            rpc(hub, RPC_URL, "anvil_setBalance", address, hex(10**21))
        founders = dict(zip(addresses[:3], urls, strict=False))
        network = deploy(machines[0], tmp_path, folders[0], RPC_URL, founders, [addresses[0], addresses[3]])
        invite = create_run(
            machines[0], tmp_path, folders[0], RPC_URL, network, "s3://blobs/one", rounds=6, idle_seconds=0.5
        )

        # The third validator's disk is small, and the fourth's clock is wrong.
        (folders[2] / "blobs").mkdir()
        small_disk = f'mount -t tmpfs -o size=64m tmpfs {folders[2]}/blobs && exec "$@"'
        prefixes = [(), (), ("unshare", "--mount", "sh", "-c", small_disk, "sh"), skewed(5)]
        named = {"INVITE": invite, "/var/lib/gradmint-validator": folders[1], "https://validator.example": urls[3]}
        alone = shown("gradmint validator run INVITE --listen 0.0.0.0:8640", named)
        shared = shown(
            "gradmint validator run INVITE --broker redis://10.0.0.1:6379/0 --no-worker --listen 0.0.0.0:8640", named
        )
        unit = shown("gradmint validator run INVITE --dir /var/lib/gradmint-validator --listen 0.0.0.0:8640", named)
        lines = [[*shared, "--blobs", "s3://blobs/one"], unit, alone, alone]
        validators = [
            serve(machine, folder / "log", *line, "--dir", folder, prefix=prefix)
            for machine, folder, line, prefix in zip(machines, folders, lines, prefixes, strict=True)
        ]

        def start_worker():
            line = shown(
                "gradmint validator worker --broker redis://10.0.0.1:6379/0 --url http://10.0.0.2:8640 --device cuda",
                cuda="cpu",
            )
            return serve(worker_host, tmp_path / "worker.log", *line, "--dir", tmp_path / "worker")

        def await_round(round):
            wait_until(lambda: f"round {round} is settled" in (folders[1] / "log").read_text(), f"round {round}", 150)

        worker = start_worker()
        join = shown("gradmint validator join INVITE --stake 100000 --url https://validator.example", named)
        ask(machines[3], *join, "--dir", folders[3], "--yes")
        node = tmp_path / "node"
        mine = shown("gradmint node run INVITE", named)
        miner = serve(miner_host, tmp_path / "node.log", *mine, "--dir", node, prefix=skewed(-3))

        await_round(1)
        worker.kill()
        start_worker()
        await_round(2)
        # Without the third founder there is no quorum, so the run waits until its disk has room.
        ballast = f"/proc/{validators[2].pid}/root{folders[2]}/blobs/ballast"
        subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=4k"], capture_output=True)
        wait_until(
            lambda: "full" in (tmp_path / "node.log").read_text() or "space" in (folders[2] / "log").read_text(),
            "a full disk",
        )
        subprocess.run(["rm", ballast], check=True)
        for round in (4, 5):
            await_round(round)
            for _ in range(3):
                rpc(hub, RPC_URL, "anvil_reorg", 2, [])

        assert miner.wait(240) == 0, (tmp_path / "node.log").read_text()
        status = ask(miner_host, "node", "status", "--dir", node)
        assert {job["state"] for job in status["jobs"] if job["tokens"]} == {"paid"}
        assert ask(miner_host, "wallet", "show", invite, "--wallet", node)["balance"] == status["earned"] != "0"
        assert all(validator.poll() is None for validator in validators)
        assert {ask(each, *shown("gradmint validator status"))["runs"][0]["phase"] for each in machines} == {"closed"}
        assert "gradmint_gas_wei" in hub.run([*CURL, f"{urls[0]}/metrics"]).stdout
        ask(miner_host, "verify", invite, "--sample", 1)
        leave = shown("gradmint validator leave INVITE", named)
        assert int(ask(machines[3], *leave, "--dir", folders[3], "--yes")["unlocks_at"]) > 0
