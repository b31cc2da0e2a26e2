"""Operators that take the shortcut, against the same run with every one recorded in full."""

import json
import re
import threading

import pytest

from traincast.hardware.catalogue import find_card
from traincast.launch import virtual
from traincast.memory.replay import UNLIMITED, replay
from traincast.memory.timeline import timeline_of
from traincast.trace import records
from traincast.trace.request import Request

MEASURED = (b'["host_ram"', b'["start_up"', b'["gap"', b'["note","host-ram')
WITH_HANDLES = (b'["stream"', b'["mark"', b'["wait"')


def comparable(text):
    """The lines that are not measured, with one word for the host addresses that name streams and events."""
    lines = (line for line in text.splitlines() if not line.startswith(MEASURED))
    return [re.sub(rb"\d{6,}", b"handle", line) if line.startswith(WITH_HANDLES) else line for line in lines]


@pytest.fixture(scope="module")
def runs(python, scripts):
    def run(way):
        command = (python, str(scripts / "known_calls.py"), way)
        request = Request(command=command, card=find_card("3090"), gpu_count=2)  # on which streams are recorded too
        trace = virtual.capture(request, threading.Event())
        assert trace.outcome.exit_code == 0, trace.output_tail
        (printed,) = (line for line in trace.output_tail.splitlines() if line.startswith("[["))
        return trace.processes[0], *json.loads(printed)

    return run("short"), run("long")


def test_most_operators_take_the_shortcut_and_the_history_is_switched_off(runs):
    (_, _, short), (_, _, long) = runs
    assert short["short"] > 0.8
    assert not short["history"]
    assert long == {"short": 0, "history": True}


def test_the_trace_is_the_same(runs):
    short, long = (comparable(run[0].text) for run in runs)
    assert short == long
    assert len(runs[0][0].all(records.AllocatorSettings)) == 2
    assert len(runs[0][0].all(records.Stream)) >= 20


def test_the_script_reads_the_same_values_and_gets_the_same_errors(runs):
    (_, short, _), (_, long, _) = runs
    assert short == long
    assert short[-2:] == [65, "interrupted"]
    assert any("histc" in each for each in short if isinstance(each, str))


@pytest.mark.only_with("pinned-torch")
def test_a_long_stretch_of_known_calls_is_flushed_on_the_way_and_loses_nothing(python, write):
    script = write("""
        import torch
        x = torch.ones(300, 300, device="cuda")
        for _ in range(30_000):
            y = x @ x
    """)
    request = Request(command=(python, str(script)), card=find_card("3090"))
    (process,) = virtual.capture(request, threading.Event()).processes
    products = [op for op in process.all(records.Op) if process.calls[op.call].name == "aten::mm"]
    results = [each for each in process.all(records.Alloc) if each.category == "activations"]
    assert len(products) == len(results) == 30_000
    assert len(process.all(records.Totals)) == 2
    assert replay(timeline_of(process), UNLIMITED, request.card.capacity_bytes).matches_torch
