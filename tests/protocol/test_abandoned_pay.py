from gradmint_protocol.records import NOBODY
from gradmint_protocol.verdicts import Outcome, Verdict, explain_pay


def test_a_closed_run_promises_no_pay_that_has_not_vested():
    first = Verdict(round=1, miner=bytes(32), wallet=NOBODY, first_round=1, outcome=Outcome.MERGED, pay=5)
    verdicts = [first, first.but(round=2, first_round=2), first.but(round=3, outcome=Outcome.VESTED)]
    assert [(job.state, job.pay) for job in explain_pay(verdicts)] == [("paid", 5), ("vesting", 5)]
    assert [(job.state, job.pay) for job in explain_pay(verdicts, closed=True)] == [("paid", 5), ("unpaid", 0)]
