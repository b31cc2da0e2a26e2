"""How long answers take, over importing the script's libraries alone, and how that grows. For an idle Linux machine.

python benchmarks/fit.py [--cpu] [GROUP]...
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from measure import ANSWERED, TRAINCAST, report

import traincast

MAX_GB = 2
LLAMA_70B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}
FIT = (*TRAINCAST, "fit", "--gpu", "h200")


class Cost(NamedTuple):
    seconds: float
    peak_gb: float  # of the largest process
    was_stopped: bool


def cost_of(*command: str, max_seconds: float = 3600) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    timer = threading.Timer(max_seconds, process.kill)
    timer.daemon = True
    timer.start()
    _, status, usage = os.wait4(process.pid, 0)
    timer.cancel()
    seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    assert process.returncode in ANSWERED or seconds >= max_seconds, command
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(cpu_seconds if options.cpu else seconds, usage.ru_maxrss * 1024 / 1e9, seconds >= max_seconds)


def script(name: str, *arguments: object) -> tuple[str, ...]:
    return sys.executable, str(Path(__file__).with_name("trainers") / f"{name}.py"), *map(str, arguments)


def best_of(*commands: tuple[str, ...]) -> list[Cost]:
    """The quickest run of each. They take turns, as a shared machine's speed drifts by a tenth or more."""
    rounds = [[cost_of(*command) for command in commands] for _ in range(options.repeats)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def fit_on(name: str, *arguments: object) -> tuple[str, ...]:
    return *FIT, "--", *script(name, "train", *arguments)


def over_imports(what: str, command: tuple[str, ...], imports: tuple[str, ...], target: float) -> bool:
    cost, floor = best_of(command, imports)
    figures = f"{cost.seconds:.1f} s over {floor.seconds:.1f} s, {cost.peak_gb:.1f} GB"
    return report(f"{what}: {figures}", cost.seconds / floor.seconds, target, "x")


def fits() -> list[bool]:
    imports_of = {"bert_base": "bert_base", "resnet_50": "resnet_50", "vit_b": "resnet_50"}
    return [
        over_imports(f"fit {name}", fit_on(name), script(like, "imports"), 1.5) for name, like in imports_of.items()
    ]


def searches() -> list[bool]:
    bert = ("--", *script("bert_base", "train", "--batch", "{batch}"))
    commands = {
        "--max-batch": (("fit", "--gpu", "3090", "--max-batch"), 2.5),
        "--fix": (("fit", "--gpu", "3050-6gb", "--batch", "96", "--fix"), 3.5),
        "catalogue plan": (("plan", "--batch", "8", "--steps", "1k"), 3.5),
    }
    return [
        over_imports(what, (*TRAINCAST, *words, *bert), script("bert_base", "imports"), target)
        for what, (words, target) in commands.items()
    ]


def workloads() -> list[bool]:
    def imports(module: str, more: str = "") -> tuple[str, ...]:
        return sys.executable, "-c", f"import torch._dynamo, traincast.workloads.{module}\n{more}"

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "config.json"
        config.write_text(json.dumps(LLAMA_70B))
        llama = imports("hf.__main__", "from transformers import LlamaForCausalLM")
        commands = {
            "marigold": (("--workload", "marigold"), imports("marigold"), 4),
            "nndetection": (("--workload", "nndetection"), imports("nndetection.__main__"), 4),
            "70B fine-tune": (("--model", str(config), "--batch", "8"), llama, 2.5),
        }
        return [over_imports(what, (*FIT, *words), floor, target) for what, (words, floor, target) in commands.items()]


def memtracker() -> list[bool]:
    met = []
    for name in ("bert_base", "resnet_50", "llama_7b"):
        ours = cost_of(*fit_on(name)).seconds
        # It would take minutes on the Llama.
        theirs = cost_of(*script(name, "memtracker"), max_seconds=ours * (6 if options.cpu else 3))
        shown = f"{'more than ' if theirs.was_stopped else ''}{theirs.seconds:.1f} s"
        met.append(report(f"fit {name}: {ours:.1f} s over MemTracker's {shown}", ours / theirs.seconds, 1, "x"))
    return met


def growth() -> list[bool]:
    met = []
    for size, small in {"layers": 24, "steps": 1000, "accumulation": 16}.items():
        before, after = best_of(*(fit_on("stack", f"--{size}", n) for n in (small, 10 * small)))
        what = f"{size} from {small} to {10 * small}"
        met.append(
            report(f"{what}: {after.seconds:.1f} s over {before.seconds:.1f} s", after.seconds / before.seconds, 3, "x")
        )
        met.append(report(f"{what}: memory", after.peak_gb, MAX_GB, "GB"))
    return met


def start() -> list[bool]:
    return [report("gpus", best_of((*TRAINCAST, "gpus"))[0].seconds, 0.4, "s")]


GROUPS = {group.__name__: group for group in (start, fits, searches, workloads, memtracker, growth)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds over all processes, on a busy machine")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each command, of which the quickest counts")
    options = parser.parse_args()
    if not GROUPS.keys() >= set(options.groups):
        parser.error(f"name any of {', '.join(GROUPS)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # which would slow the imports, and flatter every ratio
    compileall.compile_dir(Path(traincast.__file__).parent, quiet=1)
    results = [met for name in options.groups or GROUPS for met in GROUPS[name]()]
    sys.exit(not all(results))
