"""The codes are spelled out in the release's tests, which hold that the recorded ledgers reach each of them."""

from blackboard._cases import wording
from tests.release.test_rules import REASONS_2, RULINGS_2


def test_every_reason_for_a_verdict_or_for_passing_over_a_claim_has_words():
    assert set(wording.VERDICTS) == {"not-needed"}.union(*REASONS_2.values())


def test_every_reason_for_a_ruling_has_words():
    assert set(wording.RULINGS) == set().union(*RULINGS_2.values())
