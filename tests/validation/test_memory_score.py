"""The scoring, on a small table of made-up rows."""

import csv
from types import SimpleNamespace

import pytest

from traincast.units import GIB, MIB
from validation.memory import device, rows, score, selection, tables
from validation.memory.device_runs import DeviceRun
from validation.memory.score import Scored

BASE = {
    "id": "pepr-001",
    "source": "pepr",
    "source_url": "https://example.org",
    "model": "resnet18",
    "task": "image_classification",
    "batch": "32",
    "seq_len": "",
    "image_size": "256",
    "precision": "fp32",
    "optimizer": "adam",
    "checkpointing": "no",
    "attention": "",
    "extra": "num_classes=7;reported=1048.576MB",
    "metric": "max_allocated",
    "value_mib": "1000",
    "rebuildable": "exact",
}


@pytest.fixture
def read(tmp_path):
    def read(*changes):
        with (tmp_path / "memory.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, BASE)
            writer.writeheader()
            writer.writerows(BASE | change for change in changes)
        return rows.read(tmp_path / "memory.csv")

    return read


def ran(mib):
    return {"allocated_bytes": mib * MIB, "reserved_bytes": (mib + 100) * MIB}


def test_a_rebuild_cannot_see_the_result(read):
    (row,) = read({})
    assert row.setup.option("num_classes") == "7"
    assert "1048" not in repr(row.setup) and "1000" not in repr(row.setup)


@pytest.mark.parametrize(
    ("answers", "line"),
    [
        ([990, 1005, 1050], "| pepr | 3 | 1.0% | +0.5% | +5.0% (resnet18 32×256) | 0 | met |"),
        ([1000, 1000, 930], "| pepr | 3 | 0.0% | +0.0% | -7.0% (resnet18 32×256) | 1 | **missed** |"),
        ([980, 980, 980], "| pepr | 3 | 2.0% | -2.0% | -2.0% (resnet18 32×256) | 0 | **missed** |"),
    ],
)
def test_both_targets_must_hold(read, answers, line):
    scored = [Scored(row, ran(mib)) for row, mib in zip(read({}, {}, {}), answers, strict=True)]
    figures, targets = (table(scored).splitlines()[-1] for table in (tables.headline, tables.targets))
    assert figures + targets.removeprefix("| pepr |") == line


def test_running_out_on_a_row_that_ran_is_a_miss(read):
    scored = [
        Scored(row, answer) for row, answer in zip(read({}, {}), [ran(1000), {"out_of_memory": True}], strict=True)
    ]
    assert "| 1 of 2 |" in tables.headline(scored)
    assert "missed" in tables.targets(scored)
    assert score.false_failures(scored) == scored[1:]


def test_the_two_wrong_verdicts_are_kept_apart(read):
    failed, fitted = read({"metric": "oom", "value_mib": ""}, {"metric": "fits", "value_mib": ""})
    small, large = {"allocated_bytes": 20 * GIB}, {"allocated_bytes": 20 * GIB, "device_bytes": 25 * GIB}
    scored = [Scored(row, answer) for row in (failed, fitted) for answer in (small, large, {"error": "no"})]
    assert score.false_fits(scored) == [Scored(failed, small)]
    assert score.false_failures(scored) == [Scored(fitted, large)]


def test_each_meter_is_compared_with_its_own_figure(read):
    allocated, reserved, device = read({}, {"metric": "max_reserved"}, {"metric": "nvidia_smi"})
    assert Scored(allocated, ran(900)).error == pytest.approx(-0.1)
    assert Scored(reserved, ran(900)).error == 0
    assert Scored(device, ran(900)).error > 0.1  # the context


def test_an_unknown_source_is_counted_as_left_out(read):
    known, unknown = read({}, {"source": "new"})
    assert selection.exclusion(known) is None
    assert tables.excluded({unknown: selection.exclusion(unknown)}, 2).startswith("1 of the 2 rows")


def test_a_sample_keeps_exact_runs_ignores_the_figures_and_counts_the_rest(read):
    def table(mib):
        grades = ["exact"] * 4 + ["close"] * 8
        runs = [{"source": "canifinetune", "batch": str(n), "rebuildable": grade} for n, grade in enumerate(grades)]
        return read(*(run | {"id": run["batch"], "value_mib": str(mib(n))} for n, run in enumerate(runs)))

    rising, falling = (selection.left_out(table(mib), sampled=True) for mib in (lambda n: 1 + n, lambda n: 99 - n))
    assert 0 < len(rising) < 8
    assert [row.id for row in rising] == [row.id for row in falling]
    assert all(row.grade == "close" and "--all" in why for row, why in rising.items())
    assert selection.left_out(table(float), sampled=False) == {}


def test_a_table_replaces_only_its_own_section():
    page = "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\n<!-- end -->\n"
    assert tables.fill(page, {"one": "new"}) == page.replace("old", "new")
    with pytest.raises(ValueError, match="three"):
        tables.fill(page, {"three": ""})


def test_the_whole_device_is_scored_by_source_and_pooled_and_only_there(read):
    def scored(source, measured_mib):
        run = DeviceRun(source, None, None, measured_mib * MIB)
        return device.Scored(run, SimpleNamespace(peak_device_bytes=10_000 * MIB))

    table = device.tables([scored("a", 10_000), scored("b", 10_600), scored("b", 12_500)])["device"]
    assert table.splitlines()[2:] == [
        "| a | 1 | 0.0% | +0.0% | +0.0% | 1 |",
        "| b | 2 | 12.8% | -12.8% | -20.0% | 1 |",
        "| **all** | 3 | 5.7% | -5.7% | -20.0% | 2 |",
    ]
    close, loose = read(*({"metric": "nvidia_smi", "rebuildable": grade} for grade in ("close", "loose")))
    assert selection.exclusion(close) and not selection.exclusion(loose)
