"""One-slot worlds with a fault that is small in the log, but concentrated on the item that the target prefers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from truedraw_audit import TableTarget

ITEM_COUNT = 5
START_TIME = pd.Timestamp("2025-03-03", tz="UTC")
DAY_COUNT = 10


@dataclass
class FaultWorld:
    """The target prefers item 0, which the logging policy rarely shows. `gain` is its reward rate over the others'."""

    rng: np.random.Generator
    gain: float

    def __post_init__(self):
        self.row_count = int(10 ** self.rng.uniform(4.2, 4.9))
        self.logging_probabilities = self._build_distribution(10 ** self.rng.uniform(-2, -1))
        self.target_probabilities = self._build_distribution(self.rng.uniform(0.4, 0.9))
        self.rates = self.rng.uniform(0.1, 0.25) * np.where(np.arange(ITEM_COUNT) == 0, self.gain, 1)

    def _build_distribution(self, preferred_probability):
        return np.append(
            preferred_probability, (1 - preferred_probability) * self.rng.dirichlet([9] * (ITEM_COUNT - 1))
        )

    @property
    def true_lift(self):
        return self.rates @ (self.target_probabilities - self.logging_probabilities)

    def sample_rows(self, items=None):
        rng = self.rng
        if items is None:
            items = rng.choice(ITEM_COUNT, self.row_count, p=self.logging_probabilities)
        days = np.sort(rng.uniform(0, DAY_COUNT, len(items)))
        columns = {
            "request_id": np.arange(len(items)),
            "timestamp": START_TIME + pd.to_timedelta(days, "D"),
            "item": items,
            "propensity": self.logging_probabilities[items],
            "reward": (rng.random(len(items)) < self.rates[items]) * 1.0,
        }
        return pd.DataFrame(columns)

    @cached_property
    def rows(self):
        return self.sample_rows()

    @cached_property
    def events(self):
        events = self.rows.loc[self.rows["reward"] > 0, ["request_id", "timestamp", "item"]].assign(value=1.0)
        return events.assign(
            timestamp=events["timestamp"] + pd.to_timedelta(self.rng.exponential(30, len(events)), "s")
        )

    def select_preferred(self, frame):
        """Return a mask of 60% to 100% of the rows of `frame` that have the preferred item."""
        return (frame["item"] == 0) & (self.rng.random(len(frame)) < self.rng.uniform(0.6, 1))

    def draw_delays(self, frame):
        """Return reward delays, with a mean of 8 to 30 days for the preferred item and of an hour for the others."""
        mean_days = np.where(frame["item"] == 0, self.rng.uniform(8, 30), 1 / 24)
        return pd.to_timedelta(self.rng.exponential(mean_days), "D")

    def build_case(self, rows=None, events=None, probabilities=None, true_lift=None):
        """Return the arguments of `audit`, and the true lift. With `events`, rewards are in a table of their own."""
        probabilities = self.target_probabilities if probabilities is None else probabilities
        table = pd.DataFrame({"item_id": range(len(probabilities)), "probability": probabilities})
        arguments = {"source": self.rows if rows is None else rows, "targets": TableTarget(table)}
        if events is not None:
            arguments |= {"source": arguments["source"].drop(columns="reward"), "rewards": events}
        return arguments, self.true_lift if true_lift is None else true_lift


def build_winning_world(rng):
    return FaultWorld(rng, gain=rng.uniform(1.2, 1.8))


def build_losing_world(rng):
    return FaultWorld(rng, gain=rng.uniform(0.6, 0.85))


def simulate_unreadable_rewards(rng):
    world = build_winning_world(rng)
    rows = world.rows.astype({"reward": str})
    rows.loc[world.select_preferred(rows) & (world.rows["reward"] > 0), "reward"] = "1 EUR"
    return world.build_case(rows)


def simulate_uncredited_rewards(rng):
    world = build_winning_world(rng)
    events = world.events.copy()
    events.loc[world.select_preferred(events), "item"] = 99
    return world.build_case(events=events)


def simulate_missing_propensities(rng):
    world = build_losing_world(rng)
    rows = world.rows.copy()
    rows.loc[world.select_preferred(rows) & (rows["reward"] == 0), "propensity"] = np.nan
    return world.build_case(rows)


def simulate_repeated_rewards(rng):
    world = build_losing_world(rng)
    retries = world.events[world.select_preferred(world.events)]
    retries = retries.assign(timestamp=retries["timestamp"] + pd.Timedelta(seconds=2))
    return world.build_case(events=pd.concat([world.events, retries]))


def simulate_late_events(rng):
    world = build_winning_world(rng)
    events = world.events.assign(timestamp=world.events["timestamp"] + world.draw_delays(world.events))
    return world.build_case(events=events[events["timestamp"] <= world.rows["timestamp"].max()])


def simulate_late_flat_rewards(rng):
    world = build_winning_world(rng)
    rows = world.rows
    has_arrived = rows["timestamp"] + world.draw_delays(rows) <= rows["timestamp"].max()
    return world.build_case(rows.assign(reward=rows["reward"] * has_arrived))


def simulate_outage(rng):
    """The preferred item wins only on days whose rewards are lost."""
    world = build_losing_world(rng)
    rows = world.rows
    outage_days = rng.uniform(1, 4)
    outage_gain = rng.uniform(1.5, 3) * DAY_COUNT / outage_days * (1 - world.gain)
    start = START_TIME + pd.Timedelta(days=rng.uniform(0, DAY_COUNT - outage_days))
    is_lost = rows["timestamp"].between(start, start + pd.Timedelta(days=outage_days))
    world.rates[0] += outage_gain * world.rates[1] * outage_days / DAY_COUNT
    return world.build_case(rows.assign(reward=rows["reward"] * ~is_lost))


def simulate_item_outage(rng):
    """The preferred item's rewards are lost on 3 to 8 days, which are consecutive in half of the logs."""
    world = build_winning_world(rng)
    events = world.events
    day_order = (
        np.roll(np.arange(DAY_COUNT), rng.integers(DAY_COUNT)) if rng.random() < 0.5 else rng.permutation(DAY_COUNT)
    )
    is_lost = (events["timestamp"] - START_TIME).dt.days.isin(day_order[: rng.integers(3, 9)])
    return world.build_case(events=events[~(is_lost & (events["item"] == 0))])


def simulate_item_version_outage(rng):
    """Of 2 to 12 concurrent model versions, 30% to 100% log no rewards for the preferred item."""
    world = build_winning_world(rng)
    version_count = rng.integers(2, 13)
    versions = rng.integers(version_count, size=world.row_count)
    events = world.events
    is_lost = (versions[events.index] < rng.uniform(0.3, 1) * version_count) & (events["item"] == 0)
    return world.build_case(world.rows.assign(model_version=versions.astype(str)), events[~is_lost])


def simulate_unsupported_item(rng):
    """A slightly better target also shows an item that the log lacks, and that has no reward."""
    world = FaultWorld(rng, gain=rng.uniform(1.5, 3))
    step = rng.uniform(0.003, 0.02)
    probabilities = (1 - step) * world.logging_probabilities + step * np.eye(ITEM_COUNT)[0]
    unsupported_mass = step * (world.gain - 1) * rng.uniform(1.2, 2)
    probabilities *= 1 - unsupported_mass
    true_lift = world.rates @ (probabilities - world.logging_probabilities)
    return world.build_case(probabilities=np.append(probabilities, unsupported_mass), true_lift=true_lift)


def _build_revenue_case(world, draw_amounts):
    """`draw_amounts(rng, size)` has mean 1, and applies to the preferred item alone."""
    rng = world.rng
    rows = world.rows
    amounts = np.where(rows["item"] == 0, draw_amounts(rng, len(rows)), rng.uniform(0.5, 1.5, len(rows)))
    return world.build_case(rows.assign(reward=rows["reward"] * amounts))


def simulate_heavy_tail(rng, draw_amounts):
    return _build_revenue_case(FaultWorld(rng, gain=rng.uniform(1.1, 1.4)), draw_amounts)


def simulate_valid_loss(rng, draw_amounts):
    """A valid log in which the preferred item, with amounts from `draw_amounts`, loses by 15% to 60%."""
    return _build_revenue_case(FaultWorld(rng, gain=rng.uniform(0.4, 0.85)), draw_amounts)


def simulate_sticky_draws(rng):
    """Each device keeps its item, and has its own reward rate. The id's column has no standard name."""
    world = FaultWorld(rng, gain=rng.uniform(1.02, 1.1))
    device_count = world.row_count // rng.integers(5, 30)
    devices = rng.integers(device_count, size=world.row_count)
    rows = world.sample_rows(rng.choice(ITEM_COUNT, device_count, p=world.logging_probabilities)[devices])
    rates = world.rates[rows["item"]] * rng.uniform(0, 1, device_count)[devices] ** 2 * 3
    return world.build_case(
        rows.assign(reward=(rng.random(len(rows)) < rates) * 1.0, tok=np.char.add("d", devices.astype(str)))
    )


def simulate_downsampling(rng):
    """Unrewarded rows are kept at a rate that depends on the item, in a column with no standard name."""
    world = build_losing_world(rng)
    rows = world.rows
    keep_rates = np.where(rows["reward"] > 0, 1, np.where(rows["item"] == 0, 0.2, 0.5))
    return world.build_case(rows.assign(kept=keep_rates)[rng.random(len(rows)) < keep_rates])


def simulate_no_fault(rng):
    return FaultWorld(rng, gain=np.exp(rng.normal(0, 0.15))).build_case()
