from benchmarks import backtest, planner


def get_case(cases, name):
    return next(case for case in cases if case.name == name)


def test_observed_ess_matches_planned_ess():
    row = planner.run_study(get_case(planner.CASES, "A softmax target, today softmax"), log_count=3, seed=0)
    planned_ess, observed_ess = (float(text.strip(" %")) for text in row["ESS, planned / observed"].split("/"))
    assert abs(planned_ess - observed_ess) < 5


def test_backtest_study_detects_wrong_scores():
    row = backtest.run_study(get_case(backtest.CASES, "Scores of the old model"), log_count=4, seed=0)
    assert row["Alarms"] == "100.0%"
