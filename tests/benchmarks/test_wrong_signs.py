import pytest

from benchmarks import wrong_signs


@pytest.mark.parametrize("name", ["Flat rows by position", "Unreadable rewards", "An unsupported item"])
def test_a_misleading_interval_gives_no_conclusion(name):
    (family,) = [family for family in wrong_signs.FAMILIES if family.name.startswith(name)]
    row = wrong_signs.run_study(family, log_count=4, seed=100)
    assert row["Interval alone is wrong"] != "0.0%"
    assert row["Wrong"] == "0.0%"
