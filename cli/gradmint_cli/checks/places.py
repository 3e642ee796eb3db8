"""Names the place where a run's history fails, and tells false data from missing data."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradmint_network.transport import Damaged
from gradmint_protocol.errors import BadInput, CheckFailed, Unreachable


@contextmanager
def at(place: str) -> Iterator[None]:
    """What is read here was named by the chain, not by the user, so bytes that don't parse are a failure too."""
    try:
        yield
    except (CheckFailed, Damaged, BadInput) as fault:
        raise CheckFailed(f"{place}: {fault}") from None
    except Unreachable as fault:
        raise Unreachable(f"{place} can't be checked: {fault}") from None
