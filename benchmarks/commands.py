"""Every command and every GET endpoint, at a usual size and at ten times that.

    python benchmarks/commands.py [--keep DIR]

Commands are timed whole, as new processes, and daemons until they are ready. The text is Python's standard library,
and the model's shape is no preset's. It needs redis-server. Exit status 1 if help or a wallet command is too slow, or
if anything grows faster than its work.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.ports import free_port, is_listening, wait_until
from support.redis import redis_server

GRADMINT = Path(sys.executable).with_name("gradmint")
USUAL = {"rounds": 8, "corpus bytes": 20_000_000, "layers": 1, "runs": 10, "validators": 4, "miners": 8}
SHAPE = {"width": 96, "hidden": 200, "heads": 3, "kv_heads": 1, "head_size": 32}
WORK = {"sequence_length": 40, "rows": 3, "steps": 5, "stint_jobs": 3, "held_out_rows": 8}
LIMITS_S = {"--help": 0.3, "wallet": 2.0}
REPEATS, REQUESTS, GROWTH_MARGIN = 3, 21, 1.2
PASSWORD = "a person's own"
Times = dict[str, float]


class Session:
    """One user, whose password is in the environment."""

    def __init__(self, folder: Path, scale: int) -> None:
        self.folder, self.size = folder, {name: scale * usual for name, usual in USUAL.items()}
        self.times: Times = {}
        self._environment = os.environ | {"HOME": str(folder), "GRADMINT_PASSWORD": PASSWORD}
        self._environment.setdefault("GRADMINT_CACHE", str(folder / "cache"))

    def run(self, name: str, *words: object, status: int = 0, repeats: int = 1) -> dict:
        """`name` is the command's words, then a colon and what has grown."""
        seconds, command = [], [GRADMINT, *name.partition(":")[0].split(), *map(str, words)]
        command += ["--json"] * (name != "--help")
        for _ in range(repeats):
            began = time.perf_counter()
            done = subprocess.run(command, cwd=self.folder, env=self._environment, capture_output=True, text=True)
            seconds.append(time.perf_counter() - began)
            assert done.returncode == status, (command, done.stderr)
        self.times[name] = statistics.median(seconds)
        return {} if name == "--help" else json.loads(done.stdout)

    @contextmanager
    def serving(self, name: str, is_ready: Callable[[str], object], *words: object) -> Iterator[None]:
        """`is_ready` is given the log so far."""
        log, began = self.folder / f"{name}.log", time.perf_counter()
        command = [GRADMINT, *name.partition(":")[0].split(), *map(str, words)]
        with (
            log.open("w") as file,
            subprocess.Popen(command, cwd=self.folder, env=self._environment, stdout=file, stderr=file) as process,
        ):
            try:
                wait_until(lambda: is_ready(log.read_text()) or process.poll(), name, 900)
                assert not process.poll(), log.read_text()
                self.times[name] = time.perf_counter() - began
                yield
            finally:
                process.terminate()

    def fetch(self, server: str, url: str, paths: list[str], values: dict[str, object]) -> None:
        with httpx.Client(base_url=url, trust_env=False) as client:
            for path in paths:
                answers = [client.get(path.format(**values)) for _ in range(REQUESTS)]
                assert answers[0].status_code < 400 or "/requests/" in path or "/seats/" in path or "drafts" in path
                self.times[f"{server} GET {path}"] = statistics.median(a.elapsed.total_seconds() for a in answers)


def write_text(path: Path, size: int) -> None:
    with path.open("w") as file:
        for source in cycle(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))):
            if file.tell() >= size:
                return
            print(json.dumps({"text": source.read_text(errors="replace")}), file=file)


def settings(layers: int) -> list[str]:
    tables = {"model": SHAPE | {"layers": layers}, "work": WORK}
    return [f"{table}.{key}={value}" for table, values in tables.items() for key, value in values.items()]


def offline(user: Session) -> None:
    user.run("--help", repeats=5)
    user.run("doctor")
    user.run("plan: miners", "--miners", user.size["miners"], repeats=REPEATS)
    write_text(user.folder / "text.jsonl", user.size["corpus bytes"])
    user.run("data prepare: corpus", "text.jsonl", "--out", "corpus")
    user.run("data publish: corpus", "corpus", "--to", "published", "--yes")
    user.run("run init", "unused.toml")
    (user.folder / "run.toml").write_text("\n".join(['preset="nano"', 'data="corpus"', *settings(user.size["layers"])]))
    user.run("run try: model")
    user.run("wallet new", "--wallet", "unused.json")
    user.run("validator init")


def checking(user: Session, invite: str, result: dict) -> None:
    user.run("run show: rounds", invite, repeats=REPEATS)
    user.run("export: rounds", invite, "--out", "model")
    user.run("verify: rounds", invite, "--model", "model")
    user.run("audit: rounds", invite, "--round", user.size["rounds"] // 2, "--miner", result["miners"][0]["address"])
    user.run("audit --evidence", result["evidence"][0], status=1)
    user.run("doctor: with an invite", invite)
    user.run("node status: rounds", "--dir", "net/miners/0", repeats=REPEATS)


def spending(user: Session, public: dict, friend: str) -> None:
    from gradmint_protocol.invite import Invite

    ended, rpc = public["invite"], ("--rpc", public["rpc_url"])
    address = user.run("wallet import", "net/creator")["address"]
    network = "--contract", Invite.parse(ended).run.contract, *rpc
    invite = user.run("run create: corpus and model", *network, "--publish", "net/validators/0/blobs", "--yes")[
        "invite"
    ]
    user.run("run invite", 1, *network, repeats=REPEATS)
    user.run("run fund", invite, 10, "--yes", repeats=REPEATS)
    user.run("run approve", invite, 10, "--dir", "net/validators/0", "--yes")
    user.run("run grant", invite, friend, 10, "--yes", repeats=REPEATS)
    user.run("run refund: rounds", ended, "--yes")
    user.run("wallet show: rounds", ended, repeats=REPEATS)
    user.run("wallet send", ended, friend, 1, "--yes", repeats=REPEATS)
    user.run("wallet bond", invite, 10, "--yes", repeats=REPEATS)
    user.run("wallet unbond", invite, "--yes")
    user.run("wallet delegate", invite, user.run("node key")["key"], "--yes", repeats=REPEATS)
    user.run("wallet import", "net/validators/0", "--wallet", "auditor.json")
    user.run("wallet claim: rounds", ended, "--wallet", "auditor.json", "--yes")
    create_runs(user, Invite.parse(ended))
    user.run("run list: runs", ended, repeats=REPEATS)
    url = f"http://127.0.0.1:{free_port()}"
    user.run("validator join", ended, "--dir", "net/creator", "--stake", 100_000, "--url", url, "--yes")
    user.run("validator leave", ended, "--dir", "net/creator", "--yes")
    holders = [f"0x{number:040x}" for number in range(1, 1 + user.size["validators"])]
    tables = [f'[[validators]]\naddress="{a}"\nstake={400_000_000 // len(holders)}\nurl="http://a"' for a in holders]
    tables += [f'[[allocations]]\naddress="{address}"\namount=1'] * 5 * len(holders)
    (user.folder / "genesis.toml").write_text("\n".join(tables))
    user.run("network deploy: validators", "genesis.toml", *rpc)


def create_runs(user: Session, invite) -> None:
    from gradmint_network.keys import open_wallet
    from gradmint_network.run_view import RunView
    from gradmint_network.transport import Transport

    with Transport(allow_private=True) as transport:
        view, creator = RunView(transport, invite), open_wallet(user.folder / "net" / "creator", PASSWORD)
        while view.network.run_count() < user.size["runs"]:
            view.network.create_run(creator, view.spec.hash(), view.spec.terms)


def get_paths(url: str) -> list[str]:
    described = httpx.get(f"{url}/openapi.json", trust_env=False).json()["paths"]
    return [path for path, methods in described.items() if "get" in methods]


def endpoints(user: Session, public: dict, address: str) -> None:
    def ledger(path: str) -> dict:
        return httpx.get(f"{public['ledger_url']}/v1{path}", trust_env=False).json()

    slash, run, validator = ledger("/slashes")["items"][0], ledger("/runs/0"), ledger("/validators")["items"][0]["url"]
    values = {"address": address.lower(), "wallet": address.lower(), "miner": ledger(f"/accounts/{address}/jobs")}
    values |= {"miner": values["miner"]["items"][0]["miner"], "id": 0, "run": 0, "round": run["round"] - 1}
    values |= {"slash": slash["id"], "hash": slash["evidence"], "name": run["spec_hash"]}
    api = [path.replace("slashes/{id}", "slashes/{slash}") for path in get_paths(public["ledger_url"])]
    pages = ["/", "/join", "/runs", "/token", "/miners", "/validators", "/slashes", "/slashes/{slash}"]
    pages += [path.removeprefix("/v1") for path in api if re.fullmatch(r"/v1/(runs|accounts)/{\w+}(/rounds.*})?", path)]
    user.fetch("ledger", public["ledger_url"], api + pages, values)
    user.fetch(
        "validator", validator, [p.replace("dence/{name}", "dence/{hash}") for p in get_paths(validator)], values
    )
    user.run("validator status", "--url", validator, repeats=REPEATS)


def daemons(user: Session, invite: str) -> None:
    def answers(port: int, path: str, is_good: Callable[[httpx.Response], bool]) -> Callable[[str], bool]:
        return lambda _: is_listening(port) and is_good(httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False))

    port = free_port()
    caught_up = answers(port, "/v1/status", lambda answer: not answer.json()["behind"])
    with user.serving("ledger serve: rounds, until it has caught up", caught_up, invite, "--listen", port):
        pass
    with user.serving("node run: rounds, until it has joined", lambda log: "joined" in log, invite):
        pass
    port = free_port()
    with redis_server() as redis:
        healthy, queue = answers(port, "/health", lambda answer: answer.is_success), ("--broker", redis)
        with (
            user.serving("validator run: rounds, until it is healthy", healthy, invite, "--listen", port, *queue),
            user.serving("validator worker", lambda log: "Working" in log, *queue, "--url", f"http://127.0.0.1:{port}"),
        ):
            pass


def measure(folder: Path, scale: int) -> Times:
    folder.mkdir(parents=True)
    user = Session(folder, scale)
    offline(user)
    write_text(folder / "small.jsonl", 1_000_000)
    options = ["--dir", "net", "--data", "small.jsonl", "--rounds", user.size["rounds"], "--cheat", "skip-steps"]
    options += [word for line in settings(1) for word in ("--set", line)]
    with user.serving("devnet: rounds", lambda log: "Still serving" in log, *options, "--keep", "--json"):
        public = json.loads((folder / "net" / "devnet.json").read_text())
        result = json.loads(re.search("(?m)^{.*", (folder / "devnet: rounds.log").read_text())[0])
        endpoints(user, public, result["miners"][0]["address"])
        checking(user, public["invite"], result)
        daemons(user, public["invite"])
        spending(user, public, result["miners"][0]["address"])
    return user.times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (parser.parse_args().keep or Path(scratch)).absolute()
        usual, tenfold = (measure(folder / f"{scale}", scale) for scale in (1, 10))
    missed = False
    for name, seconds in usual.items():
        is_slow = max(seconds, tenfold[name]) >= LIMITS_S.get(name.split()[0], float("inf"))
        grows = tenfold[name] > GROWTH_MARGIN * 10 * seconds
        print(f"{seconds:9.4f} {tenfold[name]:9.4f}  {name}" + "  TOO SLOW" * is_slow + "  GROWS TOO FAST" * grows)
        missed |= is_slow or grows
    return missed


if __name__ == "__main__":
    sys.exit(main())
