import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from vpr_audit_ros.evaluation import baselines, metrics

CORRECT = np.array([1, 1, 1, 1, 1, 1, 0, 0, 0, 0], bool)


def figures(accepted, judged=None, correct=CORRECT):
    found = metrics.triplet(correct, np.array(accepted, bool), judged)
    return [found[name] for name in ("precision", "coverage", "far", "score")]


def test_cases_worked_out_on_paper():
    assert figures([1, 1, 1, 1, 0, 0, 1, 0, 0, 0]) == pytest.approx([4 / 5, 1 / 2, 1 / 4, 36 / 55])
    assert figures([1] * 10) == [0.6, 1, 1, 0]
    assert figures([0] * 10) == [None, 0, 0, None]
    assert figures([1, 1], correct=np.ones(2, bool)) == [1, 1, None, None]
    assert figures([], correct=np.ones(0, bool)) == [None] * 4


def test_a_judge_that_never_answered_has_no_true_negatives():
    assert figures([0] * 10, judged=np.zeros(10, bool)) == [None, 0, None, None]


@pytest.mark.parametrize("seed", range(5))
def test_agreement_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    correct = rng.random(300) < 0.6
    confidence = np.round(rng.normal(correct, 0.8), 1)  # with ties
    found = metrics.triplet(correct, confidence > 0.5)
    assert [found[name] for name in ("tn", "fp", "fn", "tp")] == sk.confusion_matrix(
        correct, confidence > 0.5
    ).ravel().tolist()
    assert found["precision"] == pytest.approx(sk.precision_score(correct, confidence > 0.5))
    interval = binomtest(found["fp"], found["fp"] + found["tn"]).proportion_ci(method="wilson")
    assert found["far_interval"] == pytest.approx(list(interval))
    precision, recall, _ = sk.precision_recall_curve(correct, confidence)
    curves = metrics.curves(correct, confidence)
    assert curves["auc_pr"] == pytest.approx(sk.auc(recall, precision))
    assert curves["recall_at_full_precision"] == pytest.approx(recall[precision == 1].max())


def test_curves_are_undefined_without_confidences_or_true_pairs():
    assert metrics.curves(CORRECT, np.full(10, np.nan))["auc_pr"] is None
    assert metrics.curves(np.zeros(3, bool), np.arange(3.0))["auc_pr"] is None


def test_the_papers_operating_points():
    confidence = np.array([9, 8, 7, 6, 5, 4, 3, 2, 1, -11.0])
    assert metrics.above_half(confidence).sum() == 9
    # Precision 6/n and coverage n/10 have their best harmonic mean at n = 8.
    assert metrics.at_best_threshold(CORRECT, confidence).sum() == 8


def test_baseline_formulas():
    assert (baselines.l2([0.5, 1.0]), baselines.pa([0.5, 2.0])) == (-0.5, -0.25)
    positions = np.array([[0, 0, 0], [20, 10, 0], [9000, 0, 0.0]])
    assert baselines.sue([5.0, 5.0, 6.0], positions) == pytest.approx(-(100 + 25) / 2)
    assert baselines.sue([5.0, 5.0], positions[[0, 2]]) == pytest.approx(-(500**2) / 2)
