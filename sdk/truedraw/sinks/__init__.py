"""Destinations for records."""

from truedraw.sinks.background import BackgroundSink
from truedraw.sinks.base import BatchSink, QueueingSink, Sink
from truedraw.sinks.file import FileSink
from truedraw.sinks.kafka import KafkaSink
from truedraw.sinks.stream import StreamSink

__all__ = ["BackgroundSink", "BatchSink", "FileSink", "KafkaSink", "QueueingSink", "Sink", "StreamSink"]
