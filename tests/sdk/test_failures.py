"""A logger's behaviour when its sink or its hook fails."""

import gc
import threading
import weakref

from truedraw import DecisionLogger, Event, Softmax, Stats


def decide(log, request="r"):
    return log.decide(request, ["a", "b"], [0, 1])


def test_a_rejected_record_is_served_counted_and_leaves_a_gap(log, sink):
    logged = []
    for request in range(5):
        sink.error = OSError("down") if request in (1, 2) else None
        decision = decide(log, request)
        assert decision.item in ("a", "b")
        logged.append((decision.logged, log.reward(request, 1)))
    assert logged == [(flag, flag) for flag in (True, False, False, True, True)]
    assert log.close() == Stats(delivered=6, failed=4, pending=0, degraded=0, errors=0)
    assert [record["seq"] for record in sink.decisions] == [record["seq"] for record in sink.rewards] == [0, 3, 4]
    assert sink.records[-1]["counts"] == {"decision": 5, "served": 0, "reward": 5}


def test_an_outage_is_one_warning_and_an_event_for_each_record(sink, caplog):
    events = []
    log = DecisionLogger(Softmax(1), sink, surface="home", on_event=events.append)
    decide(log)
    sink.error = OSError("down")
    for _ in range(100):
        decide(log)
    assert events == [Event("delivered", "home")] + [Event("failed", "home", "OSError: down")] * 100
    assert caplog.messages == ["truedraw, surface 'home': a record was lost: OSError: down (1 so far)"]


def test_a_hook_that_raises_does_not_reach_the_request(sink, caplog):
    assert decide(DecisionLogger(Softmax(1), sink, on_event=lambda event: 1 / 0)).logged
    assert "on_event hook raised: ZeroDivisionError" in caplog.text


def test_a_failed_flush_is_reported_and_the_sink_is_still_closed_once(sink, log):
    closed = []
    sink.flush = lambda: 1 / 0
    sink.close = lambda: closed.append(True)
    decide(log)
    assert log.flush().errors == 1
    assert log.close().errors == log.close().errors == 2
    assert (closed, [record["type"] for record in sink.records]) == ([True], ["decision", "close"])


def test_a_closed_logger_still_serves_and_counts_the_loss(log, sink):
    log.close()
    decision = decide(log)
    assert (len(decision.items), decision.logged, log.stats().failed, sink.lines) == (1, False, 1, [])


def test_stats_and_close_return_while_a_write_hangs(log, sink):
    entered, release = threading.Event(), threading.Event()
    sink.write = lambda line, key: (entered.set(), release.wait())
    request = threading.Thread(target=decide, args=(log,))
    request.start()
    entered.wait()
    try:
        assert log.stats().pending == 1
        assert log.close(timeout=0.05).errors > 0
    finally:
        release.set()
        request.join()


def test_the_fork_and_exit_hooks_do_not_keep_a_logger_alive():
    class Discard:
        def write(self, line, key): ...

    sink = Discard()
    decide(DecisionLogger(Softmax(1), sink))
    reference = weakref.ref(sink)
    del sink
    gc.collect()
    assert reference() is None
