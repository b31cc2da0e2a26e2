"""Making the printed change gives the promised peak, as torch itself counts it on a card of the real size."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from traincast.commands.fit import fit
from traincast.memory import frozen
from traincast.trace import files
from traincast.verdict.capture import Capture

HERE = Path(__file__).parent
GPU = "3050-6gb"
DREAMBOOTH = {"method": "lora", "train_text_encoder": "no", "checkpointing": "no", "resolution": "1024", "steps": "2"}
TOGETHER = ("accumulation=2", "bf16", "checkpointing", "8bit-optimizer")


def edited_plain(fix):
    source = (HERE / "plain.py").read_text()
    numbered = source.splitlines()
    for change in fix.changes:
        first, *rest = change.lines
        place = re.search(r"plain\.py:(\d+)", "".join(change.lines))
        line = place and numbered[int(place[1]) - 1]
        code = first.partition("  #")[0]
        old, new = {
            "checkpointing": ("# after the model", "\n".join(change.lines)),
            "bf16": (line, f"    {''.join(rest)}\n    {line}"),
            "8bit-optimizer": (line, f"{first}\nopt = {''.join(rest)}"),
            "accumulation": (
                "    error.backward()\n    opt.step()\n    opt.zero_grad()",
                textwrap.indent("\n".join(rest), "    "),
            ),
        }[change.lever]
        source = source.replace(old, new)
        if change.lever == "accumulation":
            source = source.replace("batch_size=16", code)
    return source


def edited_trainer(fix):
    lines = [f"settings.update({line.partition('  #')[0]})" for change in fix.changes for line in change.lines]
    return (HERE / "trainer.py").read_text().replace("# more settings", "\n".join(lines))


def real_peaks(folder, runs):
    """Torch's own peak for each script or module, given with its arguments. One process runs them all."""
    command = [sys.executable, str(HERE / "peaks.py"), json.dumps(runs)]
    ours = [sys.executable, "-m", "traincast", "run", "--gpu", GPU, "--"]
    done = subprocess.run([*ours, *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    peaks = json.loads(done.stdout.splitlines()[-1])
    return [peaks[name] for name in runs]


def assert_promise_is_kept(answer, fix, real_bytes):
    assert answer.verdict == "does_not_fit"
    assert real_bytes == pytest.approx(fix.peak_allocated_bytes, rel=0.02), fix.levers
    assert real_bytes < 0.9 * answer.peak_allocated_bytes


@pytest.fixture(scope="module")
def plain(job):
    return fit(**job("plain.py"), gpu=GPU, fix=True)


@pytest.fixture(scope="module")
def trainer(job):
    return fit(**job("trainer.py"), gpu=GPU, fix=True)


@pytest.fixture(scope="module")
def dreambooth(job):
    return fit(**job(workload="dreambooth", settings=DREAMBOOTH), gpu=GPU, fix=True)


@pytest.fixture(scope="module")
def what_if(job):
    return fit(**job("plain.py", levers=TOGETHER), gpu=GPU)


def test_the_printed_lines_give_the_promised_peak(plain, what_if, tmp_path):
    fixes = {f"fix{number}.py": fix for number, fix in enumerate((*plain.fixes, what_if.what_if))}
    for name, fix in fixes.items():
        (tmp_path / name).write_text(edited_plain(fix))
    for fix, real_bytes in zip(fixes.values(), real_peaks(tmp_path, dict.fromkeys(fixes, ())), strict=True):
        assert_promise_is_kept(plain, fix, real_bytes)


@pytest.mark.slow
def test_the_printed_settings_of_a_workload_and_of_trainer_give_the_promised_peak(dreambooth, trainer, tmp_path):
    (fix,) = dreambooth.fixes
    flags = [word for change in fix.changes for line in change.lines for word in line.split() if word != "--set"]
    settings = [f"{key}={value}" for key, value in DREAMBOOTH.items()]
    (tmp_path / "edited.py").write_text(edited_trainer(trainer.fixes[0]))
    runs = {"traincast.workloads.dreambooth": [*settings, *flags], "edited.py": []}
    dreambooth_bytes, trainer_bytes = real_peaks(tmp_path, runs)
    assert_promise_is_kept(dreambooth, fix, dreambooth_bytes)
    assert_promise_is_kept(trainer, trainer.fixes[0], trainer_bytes)


@pytest.mark.slow
def test_a_script_with_adapters_is_given_4_bit_weights_and_its_frozen_parts_are_known(job, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    answer = fit(**job("adapters.py"), gpu=GPU, fix=True, save=tmp_path / "as-it-is.trace")
    (fix,) = answer.fixes
    ((line,),) = (change.lines for change in fix.changes)
    source = (HERE / "adapters.py").read_text()
    (tmp_path / "edited.py").write_text(source.replace("# more options", f"options.update({line.partition('  #')[0]})"))
    edited = fit([sys.executable, tmp_path / "edited.py"], gpu=GPU)
    assert (fix.levers, edited.observed.quantization) == (("qlora",), "nf4")
    assert_promise_is_kept(answer, fix, edited.peak_allocated_bytes)

    capture = Capture(files.load(tmp_path / "as-it-is.trace"))
    weight_bytes = answer.breakdown["parameters"]
    encoder_bytes = weight_bytes * frozen.encoder_share(capture.process, capture.timeline)
    packed_bytes = weight_bytes * frozen.packing_share(capture.process, capture.timeline)
    assert encoder_bytes == pytest.approx(2 * 2 * 4096 * 65536, rel=0.01)
    assert 0.9 < packed_bytes / (weight_bytes - edited.breakdown["parameters"]) <= 1


@pytest.mark.parametrize(
    "name",
    ["plain", pytest.param("trainer", marks=pytest.mark.slow), pytest.param("dreambooth", marks=pytest.mark.slow)],
)
def test_fixes_keep_the_effective_batch_and_come_fastest_first(request, name):
    answer = request.getfixturevalue(name)
    assert {fix.batch * fix.accumulation for fix in answer.fixes} == {answer.batch}
    assert [fix.step_seconds for fix in answer.fixes] == sorted(fix.step_seconds for fix in answer.fixes)


def test_each_fix_has_its_effect_on_the_result_and_on_the_time(plain):
    fixes = {fix.levers: fix for fix in plain.fixes}
    effects = {("bf16",): "rounding", ("accumulation=2",): "rounding", ("checkpointing",): "none"}
    assert {levers: fix.effect for levers, fix in fixes.items()} == effects
    assert fixes["bf16",].time_ratio < 1 < fixes["checkpointing",].time_ratio < 1.4
    assert not plain.advice  # so no run on more cards
    assert plain.smallest_cards[0].memory_gb == 10  # on 8 GB it would be tight


@pytest.mark.slow
def test_levers_that_are_on_are_skipped_and_the_trainers_own_switches_are_named(trainer):
    tried = {fix.levers[0].partition("=")[0]: fix.changes[0].lines for fix in trainer.levers_alone}
    assert tried.keys() == {"accumulation", "checkpointing"}
    assert all(line.endswith("# in TrainingArguments") for (line,) in tried.values())


def test_a_what_if_is_about_the_changed_job(plain, what_if):
    assert (what_if.verdict, what_if.batch, what_if.accumulation) == ("fits", 8, 2)
    assert what_if.what_if.levers == TOGETHER
    assert what_if.what_if.saved_bytes == plain.needed_bytes - what_if.needed_bytes


@pytest.mark.slow
def test_fp16_gives_the_scalers_lines_once_in_the_scripts_own_names(job):
    def code(*levers):
        changes = fit(**job("plain.py", levers=levers), gpu="2060").what_if.changes
        return [line.partition("  #")[0] for change in changes for line in change.lines if "scaler" in line]

    made, step = 'scaler = torch.amp.GradScaler("cuda")', "scaler.step(opt); scaler.update()"
    assert code("fp16") == [made, "scaler.scale(error).backward()", step]
    assert code("accumulation=2", "fp16") == ["scaler.scale(error / 2).backward()", f"    {step}", made]
