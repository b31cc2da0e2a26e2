"""A run made larger in its batch, its length and its depth, against the same run written out by its formula."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shipping.depth import NotRepeatedError, deepened
from traincast.memory.timeline import timeline_of
from traincast.trace import records
from traincast.trace.run import Process
from traincast.trace.scalable import ScalableRun, Shape
from traincast.trace.twins import paired

OWN, TWIN = Shape(4, 1024), Shape(12, 2048)


def run(shape, layers, steps=2, odd_layer=None):
    """Each layer keeps an activation until its backward pass, and a cast weight until the forward pass ends."""
    batch, length = shape
    made, sites, addresses = [records.Call(0, "aten::mm", [], {}, [])], {}, iter(range(10**6))

    def allocate(phase, layer, line, size_bytes):
        module = "" if layer is None else f"net.layers.{layer}.mlp"
        if (site := sites.get((phase, module, line))) is None:
            site = sites[phase, module, line] = len(sites)
            made.append(records.Site(site, phase, module, line, ""))
        made.extend(
            [
                records.Alloc(address := next(addresses), size_bytes, 0, 0, site, "activations", 0),
                records.Op(0, site, 1),
            ]
        )
        return address

    def free(*freed):
        made.extend(kind(address) for address in freed for kind in (records.Free, records.Reusable))

    for _ in range(steps):
        saved, casts = [], []
        for layer in range(layers):
            casts.append(allocate("forward", layer, "cast", 3 << 20))
            scores = allocate("forward", layer, "odd" if layer == odd_layer else "scores", 32 * batch * length**2)
            saved.append(allocate("forward", layer, "saved", 4096 * batch * length))
            free(scores)
        free(*casts, allocate("forward", None, "mask", length**2))
        for layer in reversed(range(layers)):
            free(saved.pop(), allocate("backward", layer, "gradient", 512 * batch))
        free(allocate("optimizer", None, "norms", 4 * layers))
        made.append(records.Update(0, 0))
    return Process.of(made)


def course_of(process):
    """Each allocation's size and module, and the allocations that are live as it is made."""
    timeline, live, course = timeline_of(process), set(), []
    for kind, index in timeline.events:
        if kind == 0:
            course.append((timeline.allocations[index].size_bytes, timeline.allocations[index].module, frozenset(live)))
            live.add(index)
        else:
            live.discard(index)
    return course


@given(st.integers(1, 300), st.integers(2, 9000), st.integers(4, 12), st.integers(0, 2))
def test_any_batch_length_depth_and_number_of_steps_follow_from_three_small_runs(batch, length, layers, more_steps):
    shallow, shape = run(OWN, 3), Shape(batch, length)
    events = deepened(paired(shallow, shallow), paired(run(OWN, 4), run(TWIN, 4)), layers - 4)
    scalable = ScalableRun.of(events, OWN, TWIN)
    course = course_of(run(shape, layers, 2 + more_steps))
    assert course_of(scalable.at(shape, more_steps)) == course
    assert course_of(Process(scalable.at(shape, more_steps).text)) == course


@given(st.text(), st.integers(1, 300))
def test_a_calls_sizes_grow_and_its_text_stays_as_it_is(text, batch):
    def call(batch):
        text_and_sizes = [text, "%d%s\0", 1.5, True, {"shape": [batch, 7, 3 * batch + 1]}, -batch]
        return records.Call(0, "aten::mm", text_and_sizes, {"%": batch}, [])

    own, twin = (Process.of([call(each.batch), *run(each, 1).records[1:]]) for each in (Shape(2), Shape(4)))
    assert ScalableRun.of(paired(own, twin), Shape(2), Shape(4)).at(Shape(batch)).calls == {0: call(batch)}


def test_a_run_without_its_layers_differs_only_in_their_names():
    scalable, shape = ScalableRun.of(paired(run(OWN, 3), run(TWIN, 3)), OWN, TWIN), Shape(7, 300)
    without = course_of(scalable.unpacked(0, with_layers=False).at(shape))
    assert without == [(size, re.sub(r"\d", "0", module), live) for size, module, live in course_of(run(shape, 3))]


def test_only_the_shape_that_ran_is_not_called_extrapolated():
    scalable = ScalableRun.of(paired(run(OWN, 3), run(TWIN, 3)), OWN, TWIN)
    assert [bool(scalable.at(each).notes("batch-extrapolated")) for each in (OWN, Shape(4, 512))] == [False, True]


def test_layers_that_differ_are_refused():
    shallow, deeper = run(OWN, 3, odd_layer=3), run(OWN, 4, odd_layer=3)
    with pytest.raises(NotRepeatedError):
        deepened(paired(shallow, shallow), paired(deeper, deeper), 4)
