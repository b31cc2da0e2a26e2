"""What the options take, and what they refuse before anything runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from traincast.hardware.catalogue import find_card
from traincast.jobs import lever_names
from traincast.jobs.job import Job
from traincast.jobs.variants import variants_of
from traincast.launch.substitution import fill
from traincast.trace.request import Request


def values(text):
    return [variant.values[0][1] for variant in variants_of({"x": text})]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sdpa, eager;", "sdpa eager"),
        ("1..4", "1 2 3 4"),
        ("128 .. 400:128", "128 256 384"),
        ("1..16:x4,100", "1 4 16 100"),
        ("0.1..0.3:0.1", "0.1 0.2 0.3"),
        ("480x640,../data", "480x640 ../data"),
    ],
)
def test_values(text, expected):
    assert values(text) == expected.split()


@given(st.integers(0, 10**6), st.integers(1, 64), st.integers(1, 1000))
def test_a_range_holds_both_its_ends(first, count, step):
    numbers = range(first, first + count * step, step)
    assert values(f"{first}..{numbers[-1]}:{step}") == list(map(str, numbers))


def test_levers_as_people_name_them():
    typed = ["Gradient_Checkpointing + AMP", "accum = 04, 8bit-adam"]
    assert lever_names.parse(typed, find_card("3090")) == ("accumulation=4", "bf16", "checkpointing", "8bit-optimizer")
    assert lever_names.parse(["amp"], find_card("t4")) == ("fp16",)


def test_flux_has_a_setting_for_each_cache_and_for_4_bit_weights():
    command = Job(model="flux.1-dev", levers=["cached-embeddings", "4bit"]).request(find_card("3090")).command
    assert {"cache_latents=yes", "cache_embeddings=yes", "method=qlora"} <= set(command)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --gpu 3060 --with chekpointing -- x", "checkpointing"),
        ("fit --gpu 3060 --with fsdp -- x", "2x3090"),
        ("plan --steps 9 --with fsdp -- x", "`plan` needs none"),
        ("fit --gpu 2x3060 --with fsdp,8bit -- x", "Choose between"),
        ("fit --gpu 2x3060 --with fsdp --workload bert", "no place for fsdp"),
        ("fit --gpu 3060 --with bf16,fp16 -- x", "Choose between"),
        ("fit --gpu 3060 --with accumulation -- x", "how many passes"),
        ("fit --gpu 3060 --with accumulation=3 --batch 8 -- x", "does not split evenly"),
        ("fit --gpu 3060 --with lora -- x", "Only a built-in workload"),
        ("fit --gpu 3060 --with cache-latents -- x", "Only a built-in workload"),
        ("fit --gpu 3060 --with caching --model yolo11n", "no place for caching"),
        ("fit --gpu 3060 --with lora --workload vision", "no place for lora"),
        ("fit --gpu 3060 --os windows --with expandable -- x", "on Windows cannot use"),
        ("fit --gpu t4 --with bf16 -- x", "cannot use bf16"),
        ("plan --gpu 3060 --have t4 --steps 1 --with bf16 -- x", "cannot use bf16"),
        ("plan --gpu 3060 --steps 1 --with accumulation=2 -- x", "with --batch"),
        ("fit --gpu 3060 --vary n=1,2 -- x", "no {n}"),
        ("fit --gpu 3060 --vary n=1,2 -- x {m}", "no {n}"),
        ("fit --gpu 3060 --vary n=512,1,024 -- x {n}", "Write 1024"),
        ("fit --gpu 3060 --vary n=1..999999999999 -- x {n}", "1 to 64 values"),
        ("fit --gpu 3060 --vary n=1..9 --vary m=1..9 -- x {n} {m}", "limit of 64"),
        ("fit --gpu 3060 --vary n=0..8:x2 -- x {n}", "must rise"),
        ("fit --gpu 3060 --vary batch=0,1 -- x", "above 0"),
        ("plan --steps 1 --vary seq_len=128,9999 --workload bert", "512"),
        ("fit --gpu 3060 --max precision --workload bert", "use --vary"),
        ("fit --gpu 3060 --max n=9..1 -- x {n}", "FIRST..LAST"),
        ("fit --gpu 3060 --max n --vary n=1,2 -- x {n}", "both varied and searched"),
        ("fit --gpu 3060 --fix --max-batch -- x", "--fix keeps the batch"),
        ("fit --gpu 3060 --gpu 2x3090 -- x", "single cards"),
    ],
)
def test_mistakes_are_named(refusal, arguments, message):
    assert message in refusal(arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("placeholder", ["{size}", "{ SIZE }"])
def test_a_template_comes_back_as_it_was_saved(tmp_path, encoding, placeholder):
    text = "# café\r\n\r\nsize: %s\r\nhome: ${size}\r\nother: {name}\r\n"
    path = tmp_path / "config.yaml"
    path.write_bytes((text % placeholder).encode(encoding))
    request = Request(command=("x",), card=find_card("3090"), templates=(str(path),), values=(("size", "64"),))
    assert fill(request).files == {path: (text % "64").encode(encoding)}


def test_a_varied_batch_is_a_count_like_any_other(cli):
    cells = cli("fit", "--gpu", "3090", "--shipped", "--workload", "bert", "--vary", "batch=8,0.1k", "--json").json
    assert [cell["batch"] for cell in cells["varied"]] == [8, 100]
