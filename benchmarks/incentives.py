"""Does cheating pay, and what do audits cost? Uses the real draws and settlements, at the 1b preset's settings.

    python benchmarks/incentives.py

Profits are in units of one full stint's pay. Honest compute is taken to cost the whole pay, so honest mining makes 0.
Everything is seeded. Exits with 1 if a target is missed.
"""

import sys
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gradmint_engine.config import ModelConfig, parameter_count
from gradmint_protocol.chain import Member
from gradmint_protocol.draws import (
    deal,
    drawn_step,
    draws_replay,
    full_bond,
    happens,
    recheck_chance,
    replay_chance,
    replay_rate,
    spot_draw,
)
from gradmint_protocol.enrolment import steady_bond
from gradmint_protocol.fees import VALIDATOR_SLASH_PPM, fee_limit, replay_fee, spot_fee
from gradmint_protocol.hashing import derive
from gradmint_protocol.presets import PRESETS
from gradmint_protocol.records import MILLION, TOKEN
from gradmint_protocol.verdicts import Outcome
from gradmint_training.opening import Item, Place, drawn_items
from support.rules import STAKE, Act, Game, Stance, make_spec

PRESET = PRESETS["1b"]
SPEC = make_spec().but(**dict(PRESET.settings), model=PRESET.model)
SPEC = SPEC.but(pay=SPEC.pay.but(newcomer_work_bits=0))  # the proof of work only adds to a cheat's costs
CONFIG = ModelConfig(**SPEC.model.model_dump())
STEPS, JOBS = SPEC.work.steps, SPEC.work.stint_jobs
PAY = JOBS * SPEC.job_pay(1)
RECHECK = recheck_chance(SPEC.pay.recheck_ppm, Fraction(1, 3))  # by each of an auditor's three peers
STINTS, OPENINGS = 20_000, 5_000
COMMITTEE = [Member(address=f"0x{index:040x}", stake=STAKE, url="") for index in range(4)]
COLLUDER, LEFT_OUT = COMMITTEE[0].address, COMMITTEE[1].address
FLOOR_BOND = full_bond(SPEC.terms, PAY)
SHOWN_BONDS = (SPEC.pay.bond_per_size // 2, 20 * PAY, FLOOR_BOND)
ALL_BONDS = sorted({PAY // 10, PAY, 2 * PAY, 5 * PAY, 5 * PAY + 1, 10 * PAY, 100 * PAY, *SHOWN_BONDS})
AUDIT_TARGET = 0.05


@dataclass(frozen=True)
class Strategy:
    """A spot check sees it if it draws one of the `false_steps` and, given a `place`, opens a false matrix there."""

    name: str
    saves: float  # the share of compute not done
    false_steps: int
    place: Place | None = None
    one_matrix: bool = False
    false_jobs: int = JOBS
    jobs: int = JOBS
    gets_back: float = 0.0  # the share of a slashed bond


@dataclass(frozen=True)
class Validators:
    name: str
    colludes: bool = False
    grinds: bool = False


# Each cheat leaves the small tensors alone, since those are always opened, and is never held for looking odd.
STRATEGIES = [
    *(Strategy(f"skips {share}% of steps", share / 100, share * STEPS // 100) for share in (1, 10, 50, 100)),
    Strategy("wrong data", 0, STEPS),
    Strategy("copied update, noise or flipped sign", 0, STEPS, Place.END),
    Strategy("one false step", 1 / (STEPS * JOBS), 1, false_jobs=1),
    Strategy("jump to zeroed weights and back", 1 - 2 / STEPS, 2, Place.STEP),
    Strategy("a view that isn't the state's", 1, STEPS, Place.STEP),
    Strategy("changed learning rate", 0, STEPS, Place.STEP),
    Strategy("tiny perturbation", 0, 1, Place.STEP, one_matrix=True, false_jobs=1),
    Strategy("forged link between jobs", 0, STEPS, Place.START, false_jobs=JOBS - 1),
    Strategy("skips 50% of one job, then abandons", 0.5, STEPS // 2, false_jobs=1, jobs=1),
    Strategy("skips 100%, always takes the bounty", 1, STEPS, gets_back=SPEC.terms.bounty_ppm / MILLION),
]
HONEST = Validators("four honest validators")
COLLUDING = Validators("one colludes, and one honest validator is left out for the whole window", colludes=True)
GRINDING = Validators("the colluder also grinds seals, so no spot check counts", colludes=True, grinds=True)


@cache
def spot_checks(colludes: bool) -> tuple[np.ndarray, np.ndarray]:
    """[STINTS, JOBS] each: whether the auditor is honest, and the step that it draws."""
    honest, steps = [], []
    for trial in range(STINTS * JOBS):
        seal = derive("seal", trial)
        order = deal(COMMITTEE, derive("auditors", seal, b"miner"))
        auditor = order[colludes and order[0] == LEFT_OUT]
        honest.append(not colludes or auditor != COLLUDER)
        steps.append(drawn_step(spot_draw(derive("link", auditor, trial), seal, b"miner"), STEPS))
    return np.reshape(honest, (STINTS, JOBS)), np.reshape(steps, (STINTS, JOBS))


@cache
def openings() -> tuple[list[Item], list[list[Item]]]:
    """Every item of a job in the middle of a stint, and those of many draws."""
    game = Game(SPEC)
    game.miner(bond=10**6)
    game.play(), game.play()
    job, unlimited = game.book.job(game.book.roster[0]), SPEC.but(work=SPEC.work.but(opening_bits=10**6))
    drawn = [drawn_items(SPEC, CONFIG, job, derive("draw", trial)) for trial in range(OPENINGS)]
    return drawn_items(unlimited, CONFIG, job, derive("draw")), drawn


def item_detection(strategy: Strategy) -> tuple[float, np.ndarray]:
    """The formula's chance that a false item is opened, and [STINTS, JOBS] samples of the real openings."""
    if strategy.place is None:
        return 1.0, np.ones((STINTS, JOBS), bool)
    items, drawn = openings()
    false = [item for item in items if item.place is strategy.place and not item.has_variance]
    false = {max(false, key=lambda item: item.bytes)} if strategy.one_matrix else set(false)
    budget, costs = SPEC.work.opening_bits * parameter_count(CONFIG) / 8, sorted(item.bytes for item in items)
    level = max((budget - sum(costs[:cheap])) / (len(costs) - cheap) for cheap in range(len(costs)))
    formula = 1 - float(np.prod([1 - min(1, level / item.bytes) for item in false]))
    return formula, np.random.default_rng(0).choice([not false.isdisjoint(each) for each in drawn], (STINTS, JOBS))


@cache
def replays(pay: int, bond: int, colludes: bool) -> tuple[float, np.ndarray]:
    """The formula's chance that an honest validator replays, and whether one did in each of STINTS."""
    rate, honest = replay_rate(SPEC.terms, pay, bond), COMMITTEE[2 * colludes :]
    if rate == 1:
        return 1.0, np.ones(STINTS, bool)
    chance = replay_chance(rate, Fraction(1, len(COMMITTEE)))
    links = ([derive("link", member.address, trial) for member in honest] for trial in range(STINTS))
    drawn = [any(draws_replay(link, b"miner", 1, chance) for link in each) for each in links]
    return float(1 - (1 - chance) ** len(honest)), np.array(drawn)


@cache
def spotted(strategy: Strategy, validators: Validators) -> tuple[float, np.ndarray]:
    """The formula's chance that a spot check catches the stint, and [STINTS, jobs] of those that did."""
    (honest, steps), (item_chance, opened) = spot_checks(validators.colludes), item_detection(strategy)
    share = 0 if validators.grinds else 2 / 3 if validators.colludes else 1
    is_false = np.arange(JOBS) >= strategy.jobs - strategy.false_jobs
    seen = honest & (steps < strategy.false_steps) & opened & is_false & (not validators.grinds)
    each = share * strategy.false_steps / STEPS * item_chance
    return 1 - (1 - each) ** strategy.false_jobs, seen[:, : strategy.jobs]


def profit(strategy: Strategy, validators: Validators, bond: int) -> float:
    _, seen = spotted(strategy, validators)
    pay = strategy.jobs * SPEC.job_pay(1)
    caught = seen.any(1) | replays(pay, bond, validators.colludes)[1]
    jobs_done = np.where(seen.any(1), seen.argmax(1) + 1, strategy.jobs)
    income = np.where(caught, -bond * (1 - strategy.gets_back) / PAY, pay / PAY)
    return float((income - jobs_done / JOBS * (1 - strategy.saves)).mean())


def miners_lose() -> bool:
    bonds = " ".join(f"{bond / TOKEN:>9,.0f}" for bond in SHOWN_BONDS)
    any_share = [Strategy("", skipped / STEPS, skipped) for skipped in (1, *range(STEPS, 0, -STEPS // 20))]
    bests = []
    for validators in (HONEST, COLLUDING, GRINDING):
        print(f"\n{validators.name}\n{'':38} spot checks catch       profit at a stint's bond of")
        print(f"{'':38} formula  measured {bonds}")
        for strategy in STRATEGIES:
            formula, seen = spotted(strategy, validators)
            profits = " ".join(f"{profit(strategy, validators, bond):9.2f}" for bond in SHOWN_BONDS)
            print(f"{strategy.name:38} {formula:7.2%} {seen.any(1).mean():9.2%} {profits}")
        bests.append(max(profit(each, validators, bond) for each in STRATEGIES + any_share for bond in ALL_BONDS))
        print(f"best of all strategies, shares of steps and bonds from a tenth of the pay up: {bests[-1]:.2f}")
    print("\nan honest validator replays: bond, promised rate, then formula and measured for four honest and for two")
    for bond in ALL_BONDS:
        found = [(formula, drawn.mean()) for formula, drawn in (replays(PAY, bond, each) for each in (False, True))]
        figures = "   ".join(f"{formula:7.2%} {measured:7.2%}" for formula, measured in found)
        print(f"{bond / TOKEN:9,.1f} {float(replay_rate(SPEC.terms, PAY, bond)):7.2%}   {figures}")
    return max(bests) < 0


def settled_profit(count: int, bond: float = 0, grant: float = 0, challenges: bool = False) -> tuple[float, float]:
    """Each wallet fakes one stint for free, unseen by spot checks. Its mean profit, and the share that is slashed."""
    game = Game(SPEC.but(pay=SPEC.pay.but(newcomer_seats=count)))
    cheats = [game.miner(bond=bond, grant=grant) for _ in range(count)]
    game.play()
    conduct = dict.fromkeys(cheats, Act.HIDDEN) | {game.validators[0]: Stance.STAMPS, game.validators[1]: Stance.SILENT}
    for _ in range(game.book.roster[0].last_round):
        game.play(conduct)
    game.miners.clear()
    drawn = {stint.miner for stint in game.book.stints if stint.cause}
    challengers = [cheat for cheat in cheats if challenges and cheat.key in drawn]
    deposits = sum(game.challenge(cheat, 1, 2 * PAY / TOKEN, cheat.wallet).deposit for cheat in challengers)
    for _ in range(SPEC.terms.window_rounds):
        game.play(conduct)
    del conduct[game.validators[1]]  # too late to draw for what has vested, but a slash needs its evidence
    game.play_until(lambda: not game.book.stints and not game.book.orders, conduct)
    accounts = [account for cheat in cheats if (account := game.account(cheat))]
    owned = sum(account.own + account.retained + account.released for account in accounts)
    owned += sum(game.chain.received[cheat.wallet] for cheat in cheats) - deposits
    slashed = sum(v.outcome is Outcome.SLASHED for each in game.rounds for v in each.settled.verdicts.verdicts)
    return (owned / count - bond * TOKEN) / PAY, slashed / count


def settlements_agree() -> bool:
    print("\nthrough real settlements, against the grinding colluder: wallets, slashed, profit a wallet")
    below = True
    for name, count, options in [
        ("no bond", 200, {}),
        ("a bond of 1, so a newcomer", 200, {"bond": 1}),
        ("the minimum bond of 100", 100, {"bond": 100}),
        ("a bond of 2,000", 200, {"bond": 2_000}),
        ("the same, challenging itself if drawn", 200, {"bond": 2_000, "challenges": True}),
        ("a bond of 10,000", 300, {"bond": 10_000}),
        ("a grant of 10,000 and no bond", 50, {"grant": 10_000}),
        ("a grant of 10,000 and a bond of 2,000", 100, {"grant": 10_000, "bond": 2_000}),
    ]:
        gain, slashed = settled_profit(count, **options)
        print(f"{name:38} {count:5} {slashed:8.1%} {gain:8.3f}")
        below &= gain < 0 if "bond" in options else gain == 0
    return below


def lazy_validators_lose() -> bool:
    print("\na validator with the minimum stake passes without computing, and two of its three peers check again")
    caught, slash = float(1 - (1 - RECHECK) ** 2), STAKE * VALIDATOR_SLASH_PPM // MILLION
    gains = []
    for size in (1, SPEC.work.max_size):
        for name, full_fee in [("spot check", spot_fee(SPEC, size)), ("replay", replay_fee(SPEC, JOBS, size))]:
            fee = min(full_fee, fee_limit(SPEC, STAKE))
            # One slash answers for a whole report, so try every number of passes in it.
            escapes = (1 - caught) ** (passes := np.arange(1, SPEC.work.max_miners + 1))
            gains.append((escapes * passes * (fee / TOKEN) - (1 - escapes) * (slash / TOKEN)).max())
            print(f"{name:10} of size {size:2}: fee {fee / TOKEN:6.2f}, best profit a report {gains[-1]:7.2f} tokens")
    return max(gains) < 0


def audit_cost(miners: int, rounds: int, bond: int) -> list[float]:
    """Steps spent on spot checks, replays and checking both again, over the steps that honest miners took."""
    game = Game(SPEC.but(work=SPEC.work.but(rounds=rounds)))
    for _ in range(miners):
        game.miner(bond=bond / TOKEN)
    mined, spent, peers = 0, [0, 0, 0], len(game.validators) - 1
    while not game.book.closed:
        jobs = {stint.key: stint.jobs for stint in game.book.stints}
        played = game.play()
        mined += STEPS * len(played.sealed.jobs)
        for report in played.proposal.reports:
            for passed in (*report.passes, *report.replays):
                is_replay = hasattr(passed, "first_round")
                steps = STEPS * jobs[passed.miner, passed.first_round] if is_replay else 1
                spent[is_replay] += steps
                draws = (derive("check again", passed.proof, report.auditor, peer) for peer in range(peers))
                spent[2] += steps * sum(happens(RECHECK, draw) for draw in draws)
        del game.rounds[:-1]
    return [steps / mined for steps in spent]


def audits_are_cheap() -> bool:
    print("\naudits over miners' steps: first bond, miners, rounds, spot checks, replays, checked again, all, formula")
    totals, steady = {}, steady_bond(SPEC, 1)
    for bond, miners, rounds in [
        (steady, 500, 64),
        (steady // 2, 250, 32),
        (steady // 10, 250, 16),
        (SPEC.pay.bond_per_size, 16, SPEC.work.rounds),
    ]:
        shares = audit_cost(miners, rounds, bond)
        totals[bond] = sum(shares)
        rate = replay_rate(SPEC.terms, PAY, bond // 2)
        replayed = 2 if rate == 1 else 4 * replay_chance(rate, Fraction(1, 4))
        formula = (1 / STEPS + replayed) * float(1 + 3 * RECHECK)  # for the first bond, which then grows
        figures = (f"{share:8.2%}" for share in [*shares, totals[bond], formula])
        print(f"{bond / TOKEN:9,.0f} {miners:5} {rounds:5}", *figures)
    return totals[steady] <= AUDIT_TARGET


if __name__ == "__main__":
    print(f"H = {STEPS}, N = {JOBS}; a stint of size 1 pays {PAY / TOKEN} tokens; {STINTS:,} stints a figure")
    checks = (miners_lose, settlements_agree, lazy_validators_lose, audits_are_cheap)
    if missed := [check.__name__ for check in checks if not check()]:
        sys.exit(f"missed: {', '.join(missed)}")
