"""A process that is held as columns, against the records that it stands for."""

import pytest

from traincast.hardware.catalogue import find_card
from traincast.jobs.shipped import archive
from traincast.jobs.shipped.settings import SHIPPED
from traincast.memory.replay import least_possible_bytes
from traincast.memory.timeline import timeline_of
from traincast.trace import column_sums, records
from traincast.trace.run import Process
from traincast.trace.scalable import Shape


def run_of(name, batch):
    return archive.run_in(next(each for each in SHIPPED if each.name == name).path, "rtx-3090", batch)


@pytest.mark.parametrize(("name", "batch"), [("bert", 32), ("nndetection", 2)])
def test_it_shows_all_that_its_records_do(name, batch):
    packed = column_sums.sized_for(run_of(name, batch).at(Shape(batch + 1), 1), find_card("3060"))
    read = Process(packed.text)
    ours, theirs = timeline_of(packed), timeline_of(read)
    assert (ours.events, ours.allocations, ours.settings) == (theirs.events, theirs.allocations, theirs.settings)
    assert (packed.outline, packed.devices) == (read.outline, read.devices)
    assert (packed.sites, packed.calls) == (read.sites, read.calls)
    assert packed.all(records.Op) == read.all(records.Op)
    assert packed.without_memory.records == read.without_memory.records


def test_sizes_beyond_64_bits_do_not_wrap_around():
    run = run_of("bert", 32)
    small, large = (least_possible_bytes(timeline_of(run.at(Shape(batch)))) for batch in (10**6, 10**15))
    assert large / small == pytest.approx(10**9, rel=1e-3)
