"""A small run of the monitoring study."""

import numpy as np

from benchmarks.monitoring import measure_alerts, run_series


def test_faults_are_detected_and_healthy_nights_pass():
    false_rate, reward_rate, volume_rate = measure_alerts(np.random.default_rng(0), 1_200, 0.03, history_count=4)
    assert false_rate <= 0.02
    assert min(reward_rate, volume_rate) >= 0.95


def test_every_design_detects_a_large_lift():
    assert run_series(np.random.default_rng(0), user_effect=0, lift=0.1) == [True, True, True]
