"""Who gets a seat in the next round, at what size, and against how much bond."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gradmint_protocol.book import Account, Book, Stint
from gradmint_protocol.draws import full_bond
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import derive
from gradmint_protocol.messages import Commitment, Seat, Ticket, delegation_holds, has_work
from gradmint_protocol.records import MILLION
from gradmint_protocol.spec import Spec


def check_ticket(book: Book, ticket: Ticket) -> None:
    if (ticket.run, ticket.round) != (book.run, book.round):
        raise CheckFailed(f"the ticket is not for round {book.round} of this run")
    if not ticket.is_signed_by(ticket.miner):
        raise CheckFailed("the ticket is not signed by its mining key")
    if ticket.delegation.last_round <= book.round or not delegation_holds(book.run, ticket.delegation):
        raise CheckFailed("the wallet's delegation to this mining key is false or has expired; sign a new one")


def overlapping_stints(spec: Spec, jobs: int) -> int:
    """How many of a steady miner's stints are unvested at once. They share its bond."""
    return 1 + -(-spec.terms.window_rounds // jobs)


def steady_bond(spec: Spec, size: int) -> int:
    """The bond that keeps one machine's replays at the floor."""
    jobs = spec.work.stint_jobs
    at_floor = full_bond(spec.terms, jobs * spec.job_pay(size)) * overlapping_stints(spec, jobs)
    return max(at_floor, size * spec.pay.bond_per_size)


def job_cost(spec: Spec, size: int) -> int:
    return spec.job_pay(size) * (MILLION + spec.pay.spot_fee_ppm) // MILLION


def spare_funds(spec: Spec, book: Book, funds: int, running: Iterable[Stint]) -> int:
    """What is left once all work done, and all that `running` stints may still do, is paid for."""
    done = sum(stint.jobs * spec.job_pay(stint.size) for stint in book.stints)
    to_come = sum((stint.last_round - book.round) * job_cost(spec, stint.size) for stint in running)
    return funds - book.pay_total - sum(fee.amount for fee in book.fees) - done - to_come


def _is_leaving(book: Book, wallet: str) -> bool:
    return wallet in book.accounts and book.accounts[wallet].leaving


def may_go_on(book: Book, stint: Stint) -> bool:
    is_current = stint.first_round + stint.jobs == book.round + 1 <= stint.last_round
    return is_current and stint.cause is None and not _is_leaving(book, stint.wallet)


def enrol(spec: Spec, book: Book, tickets: Iterable[Ticket], jobs: Mapping[bytes, Commitment], funds: int) -> None:
    """Writes the next roster into the book: stints that go on, then new ones by bond, within seats and funds."""
    book.resting = {miner: until for miner, until in book.resting.items() if until > book.round}
    paused = {stint.miner for stint in book.stints if stint.owes_fee and not stint.is_replayed}
    asking = {t.miner: t for t in tickets if not (t.leaves or t.miner in paused or t.miner.hex() in book.resting)}
    if book.progress >= spec.work.rounds:
        asking = {}
    running = [s for s in book.stints if s.miner in asking and asking[s.miner].continues and may_go_on(book, s)]
    seats = [jobs[stint.miner].job.seat.but(previous=jobs[stint.miner].trace) for stint in running]
    for stint in running:
        del asking[stint.miner]

    fresh = _new_stints(spec, book, list(asking.values()), seats, spare_funds(spec, book, funds, running))
    if book.next_sequence == 0 and len(fresh) < spec.work.starting_miners:
        fresh = []
    book.stints += [stint for stint, _ in fresh]
    roster = []
    for seat in seats + [seat for _, seat in fresh]:
        roster.append(seat.but(shard=book.next_sequence))
        book.next_sequence += spec.work.sequences(seat.size)
    book.roster = tuple(roster)


def _granted_part(account: Account, bond: int, allowed: int, free: int, reserved_grant: int) -> int:
    """A stint takes its share of the wallet's own bond first, and the rest from its grant."""
    free_grant = account.granted - reserved_grant
    own = min(bond, free - free_grant, allowed * (account.bond - account.granted) // account.bond)
    return min(free_grant, bond - own)


def _new_stints(
    spec: Spec, book: Book, tickets: list[Ticket], seats: list[Seat], spare: int
) -> list[tuple[Stint, Seat]]:
    rigs = Counter(seat.wallet for seat in seats) + Counter(ticket.delegation.wallet for ticket in tickets)
    unit = spec.pay.bond_per_size
    reserved: Counter[str] = Counter()
    reserved_grants: Counter[str] = Counter()
    seated: Counter[str] = Counter()  # the size that each wallet's bond backs already
    for stint in book.stints:
        reserved[stint.wallet] += stint.bond
        reserved_grants[stint.wallet] += stint.granted
    for seat in seats:
        seated[seat.wallet] += seat.size

    def bond_of(wallet: str) -> int:
        return book.accounts[wallet].bond if wallet in book.accounts else 0

    def share_of(wallet: str) -> int:
        """A wallet's bond is split evenly, between no more machines than it can keep above the minimum."""
        return bond_of(wallet) // min(rigs[wallet], bond_of(wallet) // unit or rigs[wallet])

    def priority(ticket: Ticket) -> tuple[int, bytes]:
        wallet = ticket.delegation.wallet
        return -(bond_of(wallet) // rigs[wallet]), derive("queue", book.model, book.round, ticket.miner)

    admitted: list[tuple[Stint, Seat]] = []
    newcomers = 0
    for ticket in sorted(tickets, key=priority):
        wallet = ticket.delegation.wallet
        if len(seats) + len(admitted) >= spec.work.max_miners:
            break
        if _is_leaving(book, wallet):
            continue
        longest = min(spec.work.stint_jobs, ticket.delegation.last_round - book.round)
        overlap, free = overlapping_stints(spec, longest), bond_of(wallet) - reserved[wallet]
        # Size follows what is really at stake, or a wallet with nothing left to reserve could poison for free.
        share = min(share_of(wallet), free * overlap)
        size = min(ticket.size, spec.work.max_size, share // unit, bond_of(wallet) // unit - seated[wallet])
        bonded = size > 0
        if not bonded:
            if newcomers >= spec.pay.newcomer_seats or not has_work(ticket, spec.pay.newcomer_work_bits):
                continue
            # Newcomers' stints leave half of a growing bond free, and all of a full one, for the next bonded stint.
            size, longest, overlap = 1, 1, 2 * overlapping_stints(spec, 1)
            share = share if bond_of(wallet) < unit else 0
        lanes = ticket.lanes if ticket.lanes <= size else 1
        size -= size % lanes
        jobs = min(longest, spec.work.rounds - book.progress, spare // job_cost(spec, size))
        if jobs < 1:
            continue
        bond = min(free, share // overlap, full_bond(spec.terms, jobs * spec.job_pay(size)))
        granted = (
            _granted_part(book.accounts[wallet], bond, share // overlap, free, reserved_grants[wallet]) if bond else 0
        )
        span = {"miner": ticket.miner, "wallet": wallet, "size": size}
        span |= {"first_round": book.round + 1, "last_round": book.round + jobs}
        seat = Seat.model_validate(span | {"lanes": lanes, "shard": 0, "bonded": bonded})
        admitted.append((Stint.model_validate(span | {"bond": bond, "granted": granted}), seat))
        spare -= jobs * job_cost(spec, size)
        reserved[wallet] += bond
        reserved_grants[wallet] += granted
        seated[wallet] += size * bonded
        newcomers += not bonded
    return admitted
