"""How long an answer from the shipped traces takes, as a whole process: `python benchmarks/shipped.py [PYTHON]`.

PYTHON is that of another install, such as one with no torch.
"""

import os
import statistics
import subprocess
import sys
import time

from traincast.jobs.shipped.settings import SHIPPED

FOR_EACH_NAME = (
    "fit --gpu 4090 --model NAME",
    "fit --gpu h200 --model NAME --max-batch",
    "plan --samples 10k --model NAME",
)
# The largest traces, and lengths whose tables are not shipped.
QUESTIONS = (
    "fit --gpu 3060 --workload bert --max-batch",
    "fit --gpu h200 --model llama-3.1-70b --set method=qlora --max-batch",
    "fit --gpu 8xh200 --model llama-3.1-70b --set method=qlora --batch 1",
    "fit --gpu 3090 --gpu b200 --model sdxl",
    "fit --gpu 4090 --model llama-3.1-8b --set seq_len=3000",
    "fit --gpu 4090 --model llama-3.1-70b --set seq_len=3000",
    "fit --gpu h200 --model llama-3.1-70b --set seq_len=300",
    "plan --steps 1k --workload bert --batch 20",
    "plan --samples 10k --model llama-3.1-8b --set seq_len=3000",
    "plan --samples 10k --model llama-3.1-70b --set seq_len=3000",
    "plan --samples 10k --model whisper-small --host desktop",
)
TARGET_SECONDS = {"fit": 1, "plan": 2}
DOES_NOT_FIT = 5


def seconds(question: str, python: str) -> tuple[float, float]:
    """On the clock and of CPU, in the best of three."""
    times = []
    for _ in range(3):
        start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
        done = subprocess.run(
            [python, "-m", "traincast", *question.split(), "--shipped"], capture_output=True, text=True
        )
        times.append((time.perf_counter() - start, sum(os.times()[2:4]) - cpu_start))
        if done.returncode not in (0, DOES_NOT_FIT):
            sys.exit(f"{question}: {done.stderr}")
    return min(times)


def row(question: str, figures: str, taken: tuple[float, float]) -> str:
    target = TARGET_SECONDS[question.split()[0]]
    missed = ", **missed**" if taken[0] > target else ""
    return f"| `{question}` | {figures}{taken[0]:.2f} | {taken[1]:.2f} | {target} s{missed} |"


if __name__ == "__main__":
    python = sys.argv[1] if sys.argv[1:] else sys.executable
    names = dict.fromkeys(each.model for each in SHIPPED if each.workload != "bert")
    print(f"NAME is each of {len(names)}.\n\n| command | seconds | of CPU | target |\n|---|--:|--:|---|")
    for question in FOR_EACH_NAME:
        by_name = {name: seconds(question.replace("NAME", name), python) for name in names}
        median, slowest = statistics.median(each[0] for each in by_name.values()), max(names, key=by_name.__getitem__)
        print(row(question, f"median {median:.2f}; `{slowest}` ", by_name[slowest]), flush=True)
    for question in QUESTIONS:
        print(row(question, "", seconds(question, python)), flush=True)
