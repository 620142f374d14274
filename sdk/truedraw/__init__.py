"""Draw each ranking decision and record its true propensity in the same call."""

from truedraw.decision import Decision
from truedraw.delivery_stats import Event, Stats
from truedraw.errors import ArgumentError, ConfigurationError
from truedraw.logger import DecisionLogger
from truedraw.policies import Ensemble, EpsilonGreedy, Explicit, PlackettLuce, Policy, Softmax
from truedraw.reward_logger import RewardLogger
from truedraw.sinks import BackgroundSink, FileSink, KafkaSink, Sink, StreamSink

__all__ = [
    "ArgumentError",
    "BackgroundSink",
    "ConfigurationError",
    "Decision",
    "DecisionLogger",
    "Ensemble",
    "EpsilonGreedy",
    "Event",
    "Explicit",
    "FileSink",
    "KafkaSink",
    "PlackettLuce",
    "Policy",
    "RewardLogger",
    "Sink",
    "Softmax",
    "Stats",
    "StreamSink",
]
