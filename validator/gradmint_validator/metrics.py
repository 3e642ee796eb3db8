"""A validator's status, for Prometheus."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from gradmint_network.status import Status


def exposition(status: Status) -> bytes:
    registry = CollectorRegistry()
    for name, meaning, value in (
        ("gas_wei", "Gas left for seals, settlements and relays.", int(status.gas_wei)),
        ("blob_bytes", "Size of the blob store when it was last measured.", status.blob_bytes),
        ("backlog", "Audits and merges queued or running.", status.backlog),
    ):
        Gauge(f"gradmint_{name}", meaning, registry=registry).set(value)
    for name, meaning in (("round", "The open round."), ("seats", "Its miners."), ("commitments", "Those received.")):
        gauge = Gauge(f"gradmint_{name}", meaning, ["run"], registry=registry)
        for run in status.runs:
            gauge.labels(run.run).set(getattr(run, name))
    return generate_latest(registry)
