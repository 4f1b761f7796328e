import pytest
from helpers import ref

from vpr_audit_ros.evaluation.judge_rates import describe_rates, judge_rates
from vpr_audit_ros.evaluation.run_log import Row
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome


def rows(count, correct, outcome, independent=True):
    return [Row(ref(1), ref(0), 1, ("", ""), outcome=outcome, correct=correct, independent=independent)] * count


def test_no_false_accept_in_a_few_pairs_is_no_rate_of_zero():
    given = rows(20, True, Outcome.ACCEPT) + rows(30, False, Outcome.REJECT) + rows(99, False, Outcome.SKIPPED)
    rates = judge_rates(given + rows(5, None, Outcome.ACCEPT))
    settings = Settings.parse(rates["settings"])
    assert (rates["true_pairs"], rates["false_pairs"]) == (20, 30)
    assert settings.judge_true_rate**20 == pytest.approx(0.05, rel=0.02)
    assert (1 - settings.judge_false_rate) ** 30 == pytest.approx(0.05, rel=0.02)
    assert f"`judge_false_rate: {settings.judge_false_rate}`" in describe_rates(rates, given)


def test_a_coin_gets_no_settings_and_the_geometric_judge_no_rates():
    assert judge_rates(rows(9, True, Outcome.ACCEPT) + rows(9, False, Outcome.ACCEPT))["settings"] is None
    assert judge_rates(rows(9, True, Outcome.ACCEPT, False) + rows(9, False, Outcome.REJECT, False)) is None
