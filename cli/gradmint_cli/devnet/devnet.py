"""A devnet from start to end."""

import json
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import psutil

from gradmint_cli.devnet.layout import Layout, Options, Plan
from gradmint_cli.devnet.processes import HONEST, Processes
from gradmint_cli.output import report, say
from gradmint_network.files import write_atomically
from gradmint_network.rpc import rpc_post
from gradmint_network.transport import Transport
from gradmint_protocol.errors import BadInput, Unreachable

if TYPE_CHECKING:
    from gradmint_cli.devnet.scoreboard import Scoreboard
    from gradmint_network.run_view import RunView

POLL_SECONDS = 0.2
START_SECONDS = 300
CHECKPOINT_BYTES = "64MiB"  # each miner's, since they share this machine
SAMPLE_OPERATIONS = 4e9
Found = TypeVar("Found")


class Devnet:
    def __init__(self, layout: Layout, processes: Processes, transport: Transport) -> None:
        self.layout, self.processes, self.transport = layout, processes, transport

    def wait_for(self, attempt: Callable[[], Found | None], what: str, seconds: float = START_SECONDS) -> Found:
        deadline, fault = time.monotonic() + seconds, "it is not ready"
        while time.monotonic() < deadline:
            self.processes.watch()
            try:
                if found := attempt():
                    return found
            except Unreachable as error:
                fault = str(error)
            time.sleep(POLL_SECONDS)
        raise Unreachable(f"gave up on {what}: {fault}; see {self.layout.folder / 'logs'}")

    def start_chain(self, port: int, funded: list[str]) -> str:
        url, fund = f"http://127.0.0.1:{port}", ["--fund", *funded] if funded else []
        self.processes.start("chain", "chain", "--dir", self.layout.chain, "--port", port, *fund)
        self.wait_for(lambda: self.ask_chain(url), "the chain")
        return url

    def ask_chain(self, url: str) -> bytes:
        return rpc_post(self.transport, [url])(b'{"jsonrpc":"2.0","id":1,"method":"eth_chainId","params":[]}')

    def open(self, options: Options, device: str) -> Plan:
        if options.rpc:
            self.ask_chain(options.rpc)
        if plan := self.layout.read_plan():
            say(f"Resuming the network in {self.layout.folder}")
            if plan.chain_port:
                self.start_chain(plan.chain_port, [])
            return plan
        from gradmint_cli.devnet.plan_run import plan_run

        with self.layout.planning():
            launch = plan_run(self.layout, options)
            from gradmint_training.task import make_engine

            make_engine(launch.spec, device, compile="never")  # refuses a device that isn't there
        rounds, tokens = launch.spec.work.rounds, launch.corpus.manifest.training_tokens
        say(f"Setting up in {self.layout.folder}: {options.model}, {rounds} rounds, {tokens:,} tokens of text")
        from gradmint_cli.devnet.setup import set_up

        return set_up(self.layout, options, launch, self.transport, self.start_chain)

    def start_roles(self, plan: Plan, broker: str | None, device: str) -> None:
        invite, start, cores = plan.invite.text(), self.processes.start, len(psutil.Process().cpu_affinity())
        for index, each in enumerate(plan.validators):
            options = ["--dir", self.layout.validator(index), "--listen", each.port, "--device", device]
            options += ["--broker", broker] if broker else []
            threads = max(1, cores // len(plan.validators))
            start(f"validator-{index}", each.rogue or HONEST, "validator", "run", invite, *options, threads=threads)
        for index, miner in enumerate(plan.miners):
            options = ["--dir", self.layout.miner(index), "--device", device, "--max-checkpoints", CHECKPOINT_BYTES]
            threads = max(1, cores // len(plan.miners))
            start(f"miner-{index}", miner.cheat or HONEST, "node", "run", invite, *options, threads=threads)
        options = ["--dir", self.layout.folder / "ledger", "--listen", f"127.0.0.1:{plan.ledger_port}", "--poll", 1]
        start("ledger", HONEST, "ledger", "serve", invite, *options)

    def ledger_status(self, plan: Plan) -> dict[str, object]:
        return json.loads(self.transport.get(f"http://127.0.0.1:{plan.ledger_port}/v1/status", 1 << 16) or b"{}")

    def announce(self, plan: Plan, view: "RunView") -> dict[str, str]:
        from gradmint_protocol.units import checksummed

        for each in plan.validators:
            url = f"http://127.0.0.1:{each.port}/v1/status"
            self.wait_for(lambda url=url: self.transport.get(url, 1 << 16), "a validator")  # type: ignore[misc]
        self.wait_for(lambda: self.ledger_status(plan), "the ledger")
        public = {
            "rpc_url": plan.invite.rpc_urls[0],
            "ledger_url": f"http://127.0.0.1:{plan.ledger_port}",
            "invite": plan.invite.text(),
            "token": checksummed(view.network.token.address),
        }
        write_atomically(self.layout.folder / "devnet.json", json.dumps(public, indent=2).encode())
        say(f"Up: {len(plan.miners)} miners, {len(plan.validators)} validating, dashboard at {public['ledger_url']}")
        return public

    def see_through(self, plan: Plan, view: "RunView", scoreboard: "Scoreboard") -> None:
        """Until the run has closed, the miners have claimed and the ledger shows it."""

        def has_closed() -> bool:
            state = view.state()
            scoreboard.follow(state.round)
            return state.closed

        def has_indexed() -> bool:
            status = self.ledger_status(plan)
            return not status["behind"] and status["indexed_block"] == view.network.confirmed()

        self.wait_for(has_closed, "the run", float("inf"))
        miners = [f"miner-{index}" for index in range(len(plan.miners))]
        self.wait_for(lambda: not any(map(self.processes.is_running, miners)), "the miners' claims")
        self.wait_for(has_indexed, "the ledger")

    def save_evidence(self, view: "RunView", scoreboard: "Scoreboard") -> list[str]:
        paths = []
        for name in sorted(evidence.hex() for evidence in scoreboard.evidence()):
            for peer in view.peers():
                with suppress(Unreachable, BadInput):
                    if file := self.transport.get(f"{peer.url}/v1/evidence/{name}", 1 << 40):
                        write_atomically(path := self.layout.folder / "evidence" / f"{name}.tar", file)
                        paths.append(str(path))
                        break
        return paths

    def conclude(self, view: "RunView", scoreboard: "Scoreboard", as_json: bool) -> None:
        from gradmint_cli.devnet.scoreboard import closing_table
        from gradmint_cli.latest import latest_model, sample_text

        workshop, weights, _ = latest_model(view)
        parameters = sum(weight.numel() for weight in weights)
        sample = sample_text(workshop, weights, max(24, min(240, int(SAMPLE_OPERATIONS / parameters))))
        document = scoreboard.document(parameters) | {
            "sample": sample,
            "evidence": self.save_evidence(view, scoreboard),
        }
        lines = [
            "",
            *closing_table(document),
            "",
            "The model writes:",
            *(f"  {line}" for line in sample.splitlines()),
            "",
        ]
        lines += [f"Check a slash:  gradmint audit --evidence {path}" for path in document["evidence"][:1]]
        report(as_json, document, [*lines, f"Save the model: gradmint export {self.layout.folder} --out model"])


def run_devnet(layout: Layout, options: Options, device: str, keep: bool, as_json: bool) -> None:
    began = time.monotonic()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    with layout.claimed(), Processes(layout.folder) as processes, Transport(allow_private=True) as transport:
        (layout.folder / "devnet.json").unlink(missing_ok=True)
        devnet = Devnet(layout, processes, transport)
        plan = devnet.open(options, device)
        devnet.start_roles(plan, options.broker, device)

        from gradmint_cli.devnet.scoreboard import Scoreboard
        from gradmint_network.run_view import RunView

        view = devnet.wait_for(lambda: RunView(transport, plan.invite), "the chain")
        scoreboard = Scoreboard(layout, plan, view, began)
        public = devnet.announce(plan, view)
        devnet.see_through(plan, view, scoreboard)
        devnet.conclude(view, scoreboard, as_json)
        if keep:
            say(f"Still serving at {public['ledger_url']}; press Ctrl-C to stop.")
            with suppress(KeyboardInterrupt):
                devnet.wait_for(lambda: None, "an interrupt", float("inf"))
