"""The batch tables. If they are stale, make them again: `python -m shipping --start tables`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import traincast
from shipping import calculator
from shipping.tables import runs_of, tables_of
from traincast.hardware.catalogue import find_card
from traincast.jobs.batch_tables import StoredTable
from traincast.jobs.shipped import archive, tabulator_of
from traincast.jobs.shipped.settings import SHIPPED, TABLES
from traincast.jobs.tabulator import RetimedTable


@pytest.mark.parametrize(
    ("name", "gpu"),
    [
        ("hf-llama-3.2-1b-qlora-checkpointing-16-all-linear-fp16", "t4"),
        ("hf-vit-base-full-bf16", "rtx-3090"),
        ("yolo-yolo11n", "h100-sxm-80gb"),
    ],
)
def test_a_table_is_what_todays_code_makes_of_its_trace(name, gpu):
    for key, table in tables_of(name, gpu, [1024]).items():
        stored = archive.table_in(TABLES, *key)
        assert (stored.allocator_bytes, stored.category_bytes) == (table.allocator_bytes, table.category_bytes)
        # They are rounded to four digits.
        assert stored.pass_microseconds == {
            gpu: pytest.approx(times, rel=1e-3) for gpu, times in table.pass_microseconds.items()
        }


@pytest.mark.parametrize("name", ["hf-qwen2.5-0.5b-lora-checkpointing-16-all-linear-bf16", "yolo-yolo11n"])
def test_a_table_that_is_worked_out_as_it_is_read_gives_what_the_whole_one_does(name):
    setting, card = next(each for each in SHIPPED if each.name == name), find_card("rtx-3090")
    tabulator, length = tabulator_of(setting, card), 300 if setting.takes_any_length else 1
    whole = tabulator.table(length).stored([card])
    for room_bytes in (0, whole.allocator_bytes[0], whole.allocator_bytes[3] - 1, 20 << 30):
        lazy = tabulator.table(length)
        assert (batch := lazy.largest_batch(room_bytes)) == whole.largest_batch(room_bytes)
        assert not batch or lazy.samples_per_second(card, batch) == whole.samples_per_second(card, batch)


def test_a_stored_table_with_another_host_gives_what_one_from_the_trace_does():
    setting, card = next(each for each in SHIPPED if each.name == "yolo-yolo11n"), find_card("rtx-3090")
    stored, whole = archive.table_in(TABLES, setting.name, card.id, 1), tabulator_of(setting, card).table(1, "desktop")
    retimed = RetimedTable(stored, lambda: tabulator_of(setting, card), 1, "desktop")
    assert retimed.largest_batch(5 << 30) == whole.largest_batch(5 << 30)
    assert retimed.samples_per_second(card, 3) == whole.samples_per_second(card, 3) > stored.samples_per_second(card, 3)


def test_a_plan_turns_to_a_card_with_no_price_only_when_the_others_miss_the_deadline():
    def recipe(**limits):
        job = {"gpu": ["t4", "rtx-5090-laptop"], "model": "yolo11n", "samples": 10**6, "shipped": True}
        (found,) = traincast.plan(**job, **limits).recipes
        return found

    priced = recipe()
    unpriced = recipe(deadline_seconds=0.99 * priced.total_seconds)
    assert (priced.gpu, unpriced.gpu, unpriced.cost_usd) == ("t4", "rtx-5090-laptop", None)


def test_every_recipe_has_its_tables():
    assert {key[:2] for key in archive.tables_in(TABLES)} == set(runs_of(SHIPPED))


def test_the_calculators_figures_are_those_of_the_tables():
    is_current = calculator.PATH.read_text() == calculator.text()  # a diff of so long a text would take minutes
    assert is_current, "Run `python -m shipping --start calculator`."


@pytest.mark.parametrize(
    ("model", "gpu"), [("llama-3.2-1b", "rtx-5090"), ("yolo11s", "rtx-3060-12gb"), ("vit-base", "t4")]
)
def test_a_recipes_figures_are_those_of_its_trace_at_that_batch(model, gpu):
    recipe = traincast.fit(gpu=gpu, model=model, shipped=True).recipes[0]
    job = {"gpu": gpu, "model": model, "settings": recipe.settings, "shipped": True}
    assert traincast.fit(batch=1, **job).needed_bytes == pytest.approx(recipe.needed_bytes, rel=0.03)
    (option,) = traincast.plan(batch=recipe.batch, steps=1, **job).options
    assert option.fits and option.needed_bytes > 0.8 * option.capacity_bytes
    assert option.samples_per_second == pytest.approx(recipe.samples_per_second, rel=0.05)


def test_a_card_that_the_user_changed_is_timed_anew(tmp_path, monkeypatch):
    def rate():
        return traincast.fit(gpu="rtx-3090", model="resnet50", shipped=True).recipes[0].samples_per_second

    usual = rate()
    (tmp_path / "gpus.toml").write_text("format = 1\n[gpu.rtx-3090]\nbandwidth_gb_s = 300\n")
    monkeypatch.setenv("TRAINCAST_GPUS", str(tmp_path / "gpus.toml"))
    assert rate() < 0.8 * usual


@given(st.integers(0, 10**10), st.integers(1, 10**9), st.integers(1, 1024))
def test_linear_growth_is_read_back_between_the_rows(fixed, each, batch):
    card, rows = find_card("t4"), [fixed + each * 2**row for row in range(11)]
    table = StoredTable(
        allocator_bytes=rows,
        blas_workspaces=0,
        category_bytes={},
        cuda_version=(13, 0),
        pass_microseconds={card.id: rows},
    )
    assert table.largest_batch(fixed + each * batch) == batch
    assert table.largest_batch(fixed + each * batch - 1) == batch - 1
    assert table.samples_per_second(card, batch) == pytest.approx(1e6 * batch / (fixed + each * batch))


def test_a_page_keeps_the_charts_of_the_model_as_given_from_under_a_recipes_verdict(cli, tmp_path):
    cli(
        "plan",
        "--model",
        "qwen2.5-0.5b",
        "--gpu",
        "3090",
        "--gpu",
        "a6000",
        "--steps",
        9,
        "--shipped",
        "--html",
        tmp_path / "p.html",
    )
    page = (tmp_path / "p.html").read_text()
    assert page.index("The usual ways") < page.index("As the model was given") < page.index("Cost against time")


def test_the_next_card_after_an_old_one_is_chosen_by_its_own_attentions_need():
    job = {"model": "flux.1-dev", "settings": {"resolution": 1024}, "shipped": True}
    recipe = traincast.fit(gpu="1650", **job).recipes[-1]
    there = traincast.fit(gpu=recipe.smallest_card.gpu, **job).recipes[-1]
    assert there.verdict == "fits" and recipe.smallest_card.needed_bytes == there.needed_bytes < recipe.needed_bytes
