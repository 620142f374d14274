"""Simulated environments with a known true value, for the demo, tests and benchmarks.

world = World(seed=1, n=20_000)
world.serve(Softmax(1.0)).write("log.jsonl")
world.write_scores("new.jsonl")
truth = world.value(Softmax(0.7), world.new_scores)
"""

from truedraw_audit.simulation.simulated_log import SimulatedLog
from truedraw_audit.simulation.world import World

__all__ = ["SimulatedLog", "World"]
