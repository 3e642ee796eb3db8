"""The ledger at 100,000 accounts and a million jobs, through `gradmint ledger serve`.

    python benchmarks/ledger.py DIR prepare    # settles made-up rounds on the embedded chain
    python benchmarks/ledger.py DIR index      # job records a second, into an empty index
    python benchmarks/ledger.py DIR serve      # each endpoint's and page's latency, look-ups a second, idle CPU

The chain, the blobs and their checks are real. Only the accounts' transfers skip the chain, which would take hours to
mine them: `index` writes them after its timing, with the indexer's own code.
"""

import argparse
import http.client
import json
import random
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import psutil
from eth_account import Account as Wallet

from gradmint_cli.devnet.chain import ChainServer
from gradmint_cli.devnet.chain_rpc import EmbeddedChain
from gradmint_contracts import Allocation, Chain, Founder, Genesis, deploy
from gradmint_contracts.events import Transfer
from gradmint_ledger.database import FILE, Database
from gradmint_ledger.index.edits import Edits
from gradmint_ledger.index.events import apply_events
from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import BlobStore
from gradmint_network.server import make_app, serving
from gradmint_protocol.book import Account, Summary, first_book
from gradmint_protocol.chain import Order, OrderKind, Settlement
from gradmint_protocol.hashing import ZERO_HASH, derive
from gradmint_protocol.invite import Invite
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.records import TOKEN
from gradmint_protocol.spec import Spec
from gradmint_protocol.verdicts import Outcome, Verdict, Verdicts

OWNER = Wallet.from_key(derive("benchmark"))
SEATS, FARM_SEATS, STINT_JOBS, WINDOW, TOKENS, PAY = 2000, 20, 8, 4, 400_000, 4 * TOKEN + 1
LOAD_S = 5
TARGET_MS, TARGET_LOOK_UPS, TARGET_JOBS = 50, 1000, 5000


def wallet(number: int) -> str:
    return "0x" + derive("account", number)[:20].hex()


def made_up_verdicts(round: int, accounts: int) -> Iterator[Verdict]:
    """Each stint goes to the next account, but for a farm's, which stay with account 0. One in each cohort cheats."""

    def verdict(first: int, seat: int, outcome: Outcome, **details: Any) -> Verdict:
        number = first // STINT_JOBS * (SEATS - FARM_SEATS) + seat
        who = {"miner": derive("key", number), "wallet": wallet(0 if seat < FARM_SEATS else number % accounts)}
        stint = {"first_round": first, "vests_round": first + STINT_JOBS - 1 + WINDOW}
        return Verdict(round=round, outcome=outcome, **who, **stint, **details)

    auditor, ended = OWNER.address.lower(), round - WINDOW - STINT_JOBS + 1
    for seat in range(SEATS):
        yield verdict(round - round % STINT_JOBS, seat, Outcome.MERGED, tokens=TOKENS, pay=PAY, auditor=auditor)
    if ended >= 0 and ended % STINT_JOBS == 0:
        for seat in range(SEATS - 1):
            yield verdict(ended, seat, Outcome.VESTED, pay=STINT_JOBS * PAY)
        fraud = {"reason": "a replay recomputed other bits", "evidence": derive("evidence", round)}
        yield verdict(ended, SEATS - 1, Outcome.SLASHED, pay=STINT_JOBS * PAY, **fraud)


@contextmanager
def network_of(folder: Path, ports: list[int]) -> Iterator[tuple[EmbeddedChain, BlobStore, str, str]]:
    store, app = BlobStore(folder / "blobs"), make_app("validator")
    app.include_router(blob_routes(store, lambda _: None, folder / "uploads"))
    with ExitStack() as stack:
        chain = stack.enter_context(closing(EmbeddedChain(folder / "chain", [OWNER.address])))
        server = stack.enter_context(ChainServer(chain, ports[0]))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        yield chain, store, server.url, stack.enter_context(serving(app, port=ports[1]))


def prepare(folder: Path, accounts: int, jobs: int) -> None:
    with network_of(folder, [0, 0]) as (chain, store, rpc_url, blobs_url):
        founder = Founder(address=OWNER.address, stake=240_000_000 * TOKEN, url=blobs_url)
        funds = Allocation(address=OWNER.address, amount=10_000_000 * TOKEN)
        network = deploy(Chain(chain.post), OWNER, Genesis(validators=[founder], allocations=[funds], confirmations=0))
        made_up = {"arithmetic": 1, "corpus": ZERO_HASH, "first_model": ZERO_HASH, "imported": False}
        spec = Spec(**dict(PRESETS["1b"].settings), model=PRESETS["1b"].model, **made_up)
        run = network.create_run(OWNER, store.put(spec.encode()), spec.terms)
        run.fund(OWNER, jobs * PAY)
        book, rounds = first_book(run.id, spec, 1), jobs // SEATS
        book.accounts = {wallet(number): Account(retained=1) for number in range(accounts)}
        for round in range(rounds):
            verdicts, orders = Verdicts(verdicts=tuple(made_up_verdicts(round, accounts))), []
            for verdict in verdicts.verdicts[SEATS:]:
                if verdict.outcome is Outcome.SLASHED:
                    orders.append(Order(kind=OrderKind.SLASH_MINER, account=verdict.wallet, reference=verdict.evidence))
                else:
                    book.account(verdict.wallet).released += verdict.pay
                    book.pay_total += verdict.pay
            is_last = round == rounds - 1
            shared = {"round": round, "model": derive("model", round), "verdicts_root": verdicts.tree().root}
            summary = Summary(
                **shared,
                **dict.fromkeys(["previous", "seal", "proposal", "download"], ZERO_HASH),
                book=store.put(book.encode()) if is_last else ZERO_HASH,
                verdicts=store.put(verdicts.encode()),
                download_bytes=10**8,
                progress=round + 1,
                eval_loss=2.4 + 8 / (1 + round) ** 0.5,
                training_tokens=SEATS * TOKENS,
            )
            pay = {"pay_root": book.pay_tree().root if is_last else ZERO_HASH, "pay_total": book.pay_total}
            head = {"summary": store.put(summary.encode()), "roster_root": ZERO_HASH}
            settlement = Settlement(**shared, **pay, **head, orders=tuple(orders))
            run.settle(OWNER, settlement, [run.sign_settlement(OWNER, None, settlement)])
    ports = [int(url.rpartition(":")[2]) for url in (rpc_url, blobs_url)]
    plan = {"invite": Invite(run=run.id, rpc_urls=(rpc_url,)).text(), "accounts": accounts, "rounds": rounds}
    (folder / "plan.json").write_text(json.dumps(plan | {"ports": ports}))


class Ledger:
    def __init__(self, process: psutil.Process, port: int) -> None:
        self.process, self.port, self._connection = process, port, http.client.HTTPConnection("127.0.0.1", port)

    def get(self, path: str) -> bytes:
        self._connection.request("GET", path)
        answer = self._connection.getresponse()
        assert answer.status in (200, 303, 307), (path, answer.status)
        return answer.read()

    def json(self, path: str) -> Any:
        return json.loads(self.get("/v1" + path))

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def catch_up(self) -> None:
        while self.json("/status")["behind"]:
            time.sleep(0.25)

    def cursors(self, path: str) -> list[str]:
        """From all over the list's first 10,000 items."""
        found = [self.json(f"{path}?limit=1")["next"]]
        while len(found) < 50 and (cursor := self.json(f"{path}?limit=200&cursor={found[-1]}")["next"]):
            found.append(cursor)
        return found


@contextmanager
def ledger_of(folder: Path, plan: dict[str, Any], options: list[str]) -> Iterator[Ledger]:
    command = [str(Path(sys.executable).with_name("gradmint")), "ledger", "serve", plan["invite"], *options]
    command += ["--dir", str(folder / "ledger"), "--listen", "127.0.0.1:0"]
    with network_of(folder, plan["ports"]), subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            yield Ledger(psutil.Process(process.pid), int(process.stderr.readline().rpartition(":")[2]))
        finally:
            process.terminate()


def index(ledger: Ledger, plan: dict[str, Any], url: str | Path) -> bool:
    started = time.perf_counter()
    ledger.catch_up()
    took_s, jobs = time.perf_counter() - started, ledger.json("/runs/0")["work"]["jobs"]
    assert jobs == plan["rounds"] * SEATS
    print(f"{jobs:,} jobs in {took_s:.0f} s ({ledger.cpu_s():.0f} s of CPU): {jobs / took_s:,.0f} a second")
    print(f"{jobs / ledger.cpu_s():,.0f} a second of CPU; {ledger.process.memory_info().rss >> 20} MiB in use")
    place = {"block": 0, "block_hash": ZERO_HASH, "transaction": ZERO_HASH, "sender": OWNER.address.lower()}
    moves = [Transfer(**place, index=n, receiver=wallet(n), amount=TOKEN + n) for n in range(plan["accounts"])]
    with closing(Database(url)) as database, database.writing() as connection:
        apply_events(edits := Edits(connection), moves, {}, 0)
        edits.write()
    return jobs / took_s >= TARGET_JOBS


def paths_to_time(ledger: Ledger, plan: dict[str, Any]) -> dict[str, Callable[[], str]]:
    slashes = ledger.json("/slashes")["items"]
    fills: dict[str, Callable[[], object]] = {
        "account": lambda: wallet(random.randrange(plan["accounts"])),
        "farm": lambda: wallet(0),
        "round": lambda: random.randrange(plan["rounds"]),
        "slash": lambda: random.choice(slashes)["id"],
        "evidence": lambda: random.choice(slashes)["evidence"],
    }
    lists = {"jobs": f"/accounts/{wallet(0)}/jobs", "transfers": "/transfers", "leaders": "/leaderboard"}
    for name, cursors in {name: ledger.cursors(path) for name, path in lists.items()}.items():
        fills[name] = lambda cursors=cursors: random.choice(cursors)  # type: ignore[misc]
    both = "/accounts/{account} /accounts/{farm} /accounts/{account}/jobs /accounts/{account}/transfers /runs /runs/0"
    both += " /runs/0/rounds /runs/0/rounds/{round} /token /validators /slashes /slashes/{slash}"
    api = "/status /accounts/{account}/claims/0 /accounts/{account}/claims/0/file /runs/0/spec /evidence/{evidence}"
    api += " /accounts/{farm}/jobs?limit=200&cursor={jobs} /transfers?limit=200&cursor={transfers}"
    api += " /leaderboard?limit=200&cursor={leaders} /runs/0/curve?points=500 /runs/0/rounds/{round}/jobs?limit=200"
    pages = "/ /join /search?q={account} /miners?cursor={leaders} /accounts/{farm}/jobs?cursor={jobs} /openapi.json"
    paths = [*(f"/v1{path}" for path in f"{both} {api}".split()), *f"{both} {pages}".split()]
    return {path: lambda path=path: path.format(**{k: fill() for k, fill in fills.items()}) for path in paths}  # type: ignore[misc]


def look_ups_per_s(ledger: Ledger, accounts: int, clients: int = 8) -> float:
    """Bare sockets, so that the client takes little of the two cores."""
    selector, answered, started = selectors.DefaultSelector(), 0, time.perf_counter()

    def ask(client: socket.socket) -> None:
        client.sendall(f"GET /v1/accounts/{wallet(random.randrange(accounts))} HTTP/1.1\r\nHost: x\r\n\r\n".encode())

    with ExitStack() as stack:
        for _ in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", ledger.port)))
            selector.register(client, selectors.EVENT_READ, (client, bytearray()))
            ask(client)
        while (took_s := time.perf_counter() - started) < LOAD_S:
            for key, _ in selector.select():
                client, answer = key.data
                answer += client.recv(1 << 16)
                if answer.endswith(b"}") and answer.count(b"{") == answer.count(b"}"):
                    answered += answer.startswith(b"HTTP/1.1 200")
                    answer.clear()
                    ask(client)
    return answered / took_s


def serve(ledger: Ledger, plan: dict[str, Any], samples: int) -> bool:
    ledger.catch_up()
    worst_ms = 0.0
    print(f"{'median':>7} {'99th':>7}  ms, of {samples} requests each")
    for name, path_of in paths_to_time(ledger, plan).items():
        took_ms = []
        for path in [path_of() for _ in range(samples)]:
            started = time.perf_counter()
            ledger.get(path)
            took_ms.append(1000 * (time.perf_counter() - started))
        took_ms.sort()
        worst_ms = max(worst_ms, slow_ms := took_ms[-(-99 * samples // 100) - 1])
        print(f"{took_ms[samples // 2]:7.1f} {slow_ms:7.1f}  {name}")
    busy_from_s = ledger.cpu_s()
    rate, cpu_s = look_ups_per_s(ledger, plan["accounts"]), ledger.cpu_s()
    print(f"look-ups used {100 * (cpu_s - busy_from_s) / LOAD_S:.0f}% of a core")
    time.sleep(10)
    print(f"worst 99th percentile {worst_ms:.1f} ms; {rate:,.0f} account look-ups a second")
    print(f"idle: {10 * (ledger.cpu_s() - cpu_s):.1f}% of a core; {ledger.process.memory_info().rss >> 20} MiB in use")
    return worst_ms < TARGET_MS and rate >= TARGET_LOOK_UPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("phase", choices=["prepare", "index", "serve"])
    parser.add_argument("--accounts", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--database", help="A PostgreSQL URL. `index` empties the ledger's tables there.")
    given = parser.parse_args()
    random.seed(0)
    if given.phase == "prepare":
        prepare(given.folder, given.accounts, given.jobs)
        return 0
    plan = json.loads((given.folder / "plan.json").read_text())
    options = ["--database", given.database] * bool(given.database) + ["--rebuild"] * (given.phase == "index")
    with ledger_of(given.folder, plan, options) as ledger:
        url = given.database or given.folder / "ledger" / FILE
        met = index(ledger, plan, url) if given.phase == "index" else serve(ledger, plan, given.samples)
    print("targets met" if met else "TARGET MISSED")
    return not met


if __name__ == "__main__":
    sys.exit(main())
