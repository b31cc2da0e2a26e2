"""fit and plan where there is no torch and nothing that only Linux has."""

import itertools
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from traincast.cli import main
from traincast.hardware.catalogue import all_cards
from traincast.jobs.shipped import archive
from traincast.jobs.shipped.settings import DATA, SHIPPED, TABLES

BARE_LAPTOP = """
import json, os, signal, sys, types
import numpy  # which knows that this is Linux, and so uses what is taken away below
from click.testing import CliRunner

for name in "torch torchvision timm transformers diffusers huggingface_hub bitsandbytes fcntl resource pty".split():
    sys.modules[name] = None
for name in ("fork", "killpg", "sched_getaffinity", "getuid", "uname"):
    delattr(os, name)
del signal.SIGKILL, signal.SIGRTMAX
import traincast.native
from traincast.cli import main
traincast.native.sys = types.SimpleNamespace(platform="win32")

answers = [CliRunner().invoke(main, line.split(), catch_exceptions=False) for line in sys.argv[1:]]
print(json.dumps([{"code": each.exit_code, "out": each.stdout, "err": each.stderr} for each in answers]))
"""
QUESTIONS = {
    "captured": "fit --gpu 4090 --workload bert --set steps=5 --set model=bert-base --json",
    "between": "fit --gpu 4090 --workload bert --batch 20 --json",
    "largest": "fit --gpu 3060 --workload bert --max-batch --json",
    "too large": "fit --gpu 3060 --workload bert --batch 1000 --json",
    "two cards": "fit --gpu 3060 --gpu 3090 --workload bert --json",
    "catalogue": "plan --steps 1000 --workload bert --batch 20 --json",
    "other setting": "fit --gpu 4090 --workload bert --set seq_len=77",
    "lever": "fit --gpu 4090 --workload bert --with checkpointing",
    "fix": "fit --gpu 3060 --workload bert --batch 1000 --fix",
    "other workload": "fit --gpu 4090 --workload vision --set model=resnet18",
    "model": "fit --gpu 4090 --model gpt2",
    "mistyped": "fit --gpu 4090 --model lama-3.1-8b",
    "by name": "fit --gpu 4070 --model meta-llama/Llama-3.2-1B-Instruct --json",
    "one way": "fit --gpu t4 --model llama-3.2-1b --set method=qlora --set seq_len=300 --json",
    "ways in time": "plan --gpu 4070 --model llama-3.2-1b --tokens 1024000 --json",
    "recipe": "plan --model qwen2.5-0.5b --set checkpointing=yes --batch 2 --steps 10 --json",
    "too long": "fit --gpu 4090 --model llama-3.2-1b --set seq_len=20000",
}


@pytest.fixture(scope="module")
def answers():
    done = subprocess.run([sys.executable, "-c", BARE_LAPTOP, *QUESTIONS.values()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = dict(zip(QUESTIONS, json.loads(done.stdout), strict=True))
    return {name: each | json.loads(each["out"] or "{}") for name, each in found.items()}


def caveats(answer):
    return [each["id"] for each in answer["caveats"]]


def test_only_a_captured_batch_is_called_simulated(answers):
    captured, between = answers["captured"], answers["between"]
    assert (captured["code"], captured["batch"], captured["basis"]) == (0, 8, "simulated")
    assert (between["code"], between["batch"], between["basis"]) == (0, 20, "extrapolated")
    assert "shipped-trace" in set(caveats(captured)) & set(caveats(between))
    assert between["breakdown"]["parameters"] == pytest.approx(4 * 109_483_778, rel=0.01)
    assert between["observed"]["input_shapes"][0] == [20, 128]


def test_the_largest_batch_fills_the_card(answers):
    largest = answers["largest"]
    assert largest["basis"] == "extrapolated"
    assert (largest["verdict"], largest["batch"]) == ("tight", largest["max_batch"])
    assert (answers["too large"]["code"], answers["too large"]["verdict"]) == (5, "does_not_fit")


def test_cards_are_compared_by_their_largest_batch(answers):
    small, large = answers["two cards"]["varied"]
    assert answers["largest"]["max_batch"] == small["max_batch"] < large["max_batch"] / 2
    assert "shipped-batch-only" in caveats(answers["two cards"])


def test_every_card_in_the_catalogue_is_planned(answers):
    plan = answers["catalogue"]
    options = plan["options"] + plan["excluded"]
    assert len(options) == sum(not card.is_slice for card in all_cards())
    assert "unknown" not in {each["verdict"] for each in options}
    assert {each["basis"] for each in options} == {"extrapolated"}
    assert "shipped-trace" in caveats(plan)


@pytest.mark.parametrize("name", ["other setting", "lever", "fix", "other workload", "model", "mistyped", "too long"])
def test_anything_else_names_the_extra(answers, name):
    assert answers[name]["code"] == 2
    assert "[workloads]" in answers[name]["err"]


def test_a_name_that_is_not_shipped_gets_those_that_are(answers):
    assert "Did you mean llama-3.1-8b" in answers["mistyped"]["err"]
    assert "--model qwen2.5-0.5b" in answers["model"]["err"]
    assert "seq_len from 128 to 8192" in answers["too long"]["err"]


def test_a_model_by_name_gets_the_usual_ways_and_keeps_its_own_verdict(answers):
    answer = answers["by name"]
    whole, lora, qlora = answer["recipes"]
    assert (answer["code"], answer["batch"], answer["basis"]) == (5, 8, "extrapolated")
    assert answer["observed"]["trained_parameters"] == 1_235_814_400
    assert whole["breakdown"]["optimizer_state"] == pytest.approx(8 * 1_235_814_400, rel=0.001)
    assert (whole["verdict"], whole["batch"], whole["smallest_card"]["memory_gb"]) == ("does_not_fit", 0, 24)
    assert lora["verdict"] == qlora["verdict"] == "fits" and lora["samples_per_second"] > qlora["samples_per_second"]
    assert all(sum(each["breakdown"].values()) == each["needed_bytes"] for each in answer["recipes"])


def test_a_given_method_and_length_are_kept(answers):
    (recipe,) = answers["one way"]["recipes"]
    assert answers["one way"]["observed"]["input_shapes"] == [[8, 300]]
    assert (recipe["method"], recipe["settings"]["precision"]) == ("qlora", "fp16")


def test_a_plan_gives_the_time_of_each_way_that_fits(answers):
    plans, recipes = answers["ways in time"]["recipes"], answers["by name"]["recipes"][1:]
    assert [each["recipe"] for each in plans] == recipes
    assert [each["total_seconds"] for each in plans] == [1000 / each["samples_per_second"] for each in recipes]


def test_a_recipe_in_bf16_is_planned_on_the_cards_that_have_it(answers):
    planned = {each["gpu"] for each in answers["recipe"]["options"]}
    assert planned == {card.id for card in all_cards() if card.compute_capability >= (8, 0) and not card.is_slice}
    assert "cards-not-shipped" in caveats(answers["recipe"])


def test_a_script_has_no_shipped_trace():
    done = CliRunner().invoke(main, ["fit", "--gpu", "3090", "--shipped", "--", "python", "train.py"])
    assert done.exit_code == 2
    assert "--workload dreambooth" in done.stderr


def test_the_files_hold_just_what_is_listed_and_stay_small():
    assert sorted(DATA.iterdir()) == sorted([TABLES, *(each.path for each in SHIPPED)])
    assert sum(path.stat().st_size for path in DATA.iterdir()) < 8_000_000
    for each in SHIPPED:
        assert set(archive.archive_in(each.path).runs) == set(itertools.product(each.cards, each.batches))
