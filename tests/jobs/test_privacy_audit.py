"""The canary audit of benchmarks/privacy_audit.py, in a small form."""

import pytest

from benchmarks.privacy_audit import Audit, lower_bound

# By the audit's own theorem, a sound trainer fails with a chance of at most `doubt`. A faulty one escapes only if
# fewer than 50 of 200 coins fall on one side, or a canary is in none of 14 batches: less than 1e-7 together.
QUICK = Audit(epsilon=1, delta=1e-10, sampling_rate=0.8, steps=14, canaries=200, guesses=100, doubt=1e-7)


@pytest.mark.parametrize(("right", "published"), [(75, 0.702), (100, 3.49), (50, 0)])
def test_the_lower_bound_on_epsilon_is_the_papers(right, published):
    assert lower_bound(right, 100, 100, 0, 0.05) == pytest.approx(published, rel=1e-3)


def test_a_delta_lowers_the_bound_more_when_there_are_more_canaries():
    assert 0.702 > lower_bound(75, 100, 100, 1e-4, 0.05) > lower_bound(75, 100, 1000, 1e-4, 0.05) > 0.6


@pytest.mark.parametrize("framework", ["tensorflow", "pytorch"])
def test_the_audit_stays_under_the_claim_and_exceeds_it_without_noise_or_clipping(framework, tmp_path):
    bounds = {fault: bound for fault, (_, bound) in QUICK.run(framework, tmp_path).items()}
    assert bounds[None] <= QUICK.epsilon < min(bounds["noise"], bounds["clipping"])
