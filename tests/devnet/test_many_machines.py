"""The manual's steps on separate hosts, each a network namespace with its own folder, over anvil, Redis and S3."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from support.operators import CURL, ask, create_run, deploy, rpc, serve
from support.ports import wait_until
from support.tor import Namespace

HUB = "10.77.0.1"
RPC_URL, REDIS_URL, S3_URL = f"http://{HUB}:8545", f"redis://{HUB}:6379/0", f"http://{HUB}:9000"
S3 = {"AWS_ENDPOINT_URL": S3_URL, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}


@contextmanager
def hosts(count):
    """The hub, then `count` hosts from 10.77.0.2 on, joined by a bridge that reaches nothing else."""
    with ExitStack() as stack:
        hub, *others = all_hosts = [Namespace(S3) for _ in range(1 + count)]
        for host in all_hosts:
            stack.callback(host.close)
        hub.run(["sh", "-ec", f"ip link add hub type bridge; ip address add {HUB}/24 dev hub; ip link set hub up"])
        for number, host in enumerate(others, 2):
            wire = f"ip link add to{number} type veth peer name eth0 netns {host.pid}"
            hub.run(["sh", "-ec", f"{wire}; ip link set to{number} master hub up"])
            host.run(["sh", "-ec", f"ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up"])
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
        urls = [f"http://10.77.0.{2 + index}:8640" for index in range(4)]
        addresses = [ask(m, "validator", "init", "--dir", f)["address"] for m, f in zip(machines, folders, strict=True)]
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
        options = [("--blobs", "s3://blobs/one", "--broker", REDIS_URL, "--no-worker"), (), (), ()]
        validators = [
            serve(
                machine,
                folder / "log",
                "validator",
                "run",
                invite,
                "--dir",
                folder,
                "--listen",
                "0.0.0.0:8640",
                *more,
                prefix=prefix,
            )
            for machine, folder, more, prefix in zip(machines, folders, options, prefixes, strict=True)
        ]

        def start_worker():
            arguments = "--broker", REDIS_URL, "--url", urls[0], "--dir", tmp_path / "worker"
            return serve(worker_host, tmp_path / "worker.log", "validator", "worker", *arguments)

        def await_round(round):
            wait_until(lambda: f"round {round} is settled" in (folders[1] / "log").read_text(), f"round {round}", 150)

        worker = start_worker()
        ask(machines[3], "validator", "join", invite, "--dir", folders[3], "--stake", 500_000, "--url", urls[3], "-y")
        node = tmp_path / "node"
        miner = serve(miner_host, tmp_path / "node.log", "node", "run", invite, "--dir", node, prefix=skewed(-3))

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
        assert {ask(hub, "validator", "status", "--url", url)["runs"][0]["phase"] for url in urls} == {"closed"}
        assert "gradmint_gas_wei" in hub.run([*CURL, f"{urls[0]}/metrics"]).stdout
        ask(miner_host, "verify", invite, "--sample", 1)
        assert int(ask(machines[3], "validator", "leave", invite, "--dir", folders[3], "-y")["unlocks_at"]) > 0
