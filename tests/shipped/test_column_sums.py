"""The model of a sum's scratch memory, against what torch allocated in the shipped runs."""

import itertools

import pytest

from traincast.hardware.catalogue import find_card
from traincast.jobs.shipped import archive
from traincast.jobs.shipped.settings import SHIPPED
from traincast.memory.timeline import ALLOCATE, FREE, REUSE, timeline_of
from traincast.trace import column_sums
from traincast.trace.scalable import Shape


def sizes_in_order(process):
    """Releases with no allocation between them are sorted, as their order changes nothing."""
    timeline = timeline_of(process)
    events = [(kind, index) for kind, index in timeline.events if kind in (ALLOCATE, FREE, REUSE)]
    sizes = [(kind, timeline.allocations[index].size_bytes) for kind, index in events]
    runs = itertools.groupby(sizes, lambda each: each[0] == ALLOCATE)
    return [each for are_made, run in runs for each in (run if are_made else sorted(run))]


def recorded(name, gpu, batch):
    setting = next(each for each in SHIPPED if each.name == name)
    return archive.run_in(setting.path, gpu, batch).at(Shape(batch))


@pytest.mark.parametrize(
    ("name", "gpu", "batch"),
    [("bert", "t4", 8), ("bert", "rtx-3090", 32), ("bert", "b200", 64), ("dreambooth", "h100-sxm-80gb", 2)],
)
def test_on_the_card_that_ran_it_gives_torchs_own_allocations(name, gpu, batch):
    process = recorded(name, gpu, batch)
    sized = column_sums.sized_for(process, find_card(gpu))
    assert len(sized.tensors.sizes_bytes) > len(process.tensors.sizes_bytes)  # some were replaced
    assert sizes_in_order(sized) == sizes_in_order(process)


def test_a_card_with_fewer_multiprocessors_takes_less():
    process = recorded("bert", "rtx-3090", 32)
    small, large = (sizes_in_order(column_sums.sized_for(process, find_card(gpu))) for gpu in ("3060", "4090"))
    assert sum(size for _, size in small) < sum(size for _, size in large)


def test_a_short_sum_takes_none():
    assert column_sums.scratch_bytes(128, 3072, find_card("4090")) == ()
