import re
from pathlib import Path
from typing import Any

import click

from traincast.cli._completion import cards
from traincast.cli._counts import count, duration, epochs, factors, hours
from traincast.cli._job import TAKES_A_COMMAND, job_options
from traincast.cli._output import Output, emit, output_options
from traincast.commands.schedule import schedule
from traincast.destinations import FileKind
from traincast.errors import InputError
from traincast.report.progress import progress
from traincast.report.views import experiment as experiment_report
from traincast.units import check_list

_CSV = FileKind(lambda file: False, "--csv needs a new file")  # an earlier one may have results filled in
_WHAT_TO_RUN = ("command", "workload", "model", "settings", "templates")
_JOB_OPTIONS = (
    *_WHAT_TO_RUN,
    "allow_write",
    "allow_network",
    "download_weights",
    "timeout_seconds",
    "assume_installed",
)
_NOT_FOR_EXPERIMENTS = {
    "epochs": "--epochs",
    "steps": "--steps",
    "samples": "--samples",
    "step_seconds": "--step-time",
    "to_batch": "--to-batch",
    "sampler_drop_last": "--sampler-drop-last",
}


def pairs(text: str) -> list[tuple[int, int]]:
    """Reads pairs such as `1x1,10,30 x 2`. A batch alone is not accumulated."""
    check_list(text)
    found = [factors(item) for item in re.findall(r"[^,;\s]+", re.sub(r"\s*([xX×*])\s*", r"\1", text))]
    if not found or any(len(item) > 2 for item in found):
        raise click.BadParameter(f"Give pairs of batch and accumulation, such as 1x1,10x1,30x2, not {text!r}.")
    return [(item[0], item[1] if len(item) > 1 else 1) for item in found]


@click.command("schedule", context_settings=TAKES_A_COMMAND)
@click.option("--dataset-size", type=count, metavar="N", help="Samples in the training set.")
@click.option("--accumulation", type=count, metavar="N", default=1, help="Batches per optimizer step.")
@click.option("--gpus", type=count, metavar="N", default=1, help="GPUs, with one data-parallel process each.")
@click.option("--repeats", type=count, metavar="N", default=1, help="Times that each sample appears in an epoch.")
@click.option("--drop-last", is_flag=True, help="The DataLoader drops an incomplete batch.")
@click.option("--sampler-drop-last", is_flag=True, help="The DistributedSampler drops samples instead of padding.")
@click.option(
    "--framework",
    type=click.Choice(["torch", "trainer"], case_sensitive=False),
    default="torch",
    help="torch (the default, also Lightning) or trainer (Hugging Face Trainer and Accelerate).",
)
@click.option("--epochs", type=epochs, metavar="N", help="Length in epochs.")
@click.option("--steps", type=count, metavar="N", help="Length in optimizer steps.")
@click.option("--samples", type=count, metavar="N", help="Length in samples seen.")
@click.option("--hours", type=hours, metavar="TIME", help="Length in hours, such as 2 or 1h30m; needs --step-time.")
@click.option("--step-time", "step_seconds", type=duration, metavar="TIME", help="Of one optimizer step: 0.8s.")
@click.option(
    "--to-batch",
    type=factors,
    metavar="BATCH[xACCUMULATION[xGPUS]]",
    help="Move the recipe to this batch. What you leave out stays as it is.",
)
@click.option("--lr", type=float, help="The recipe's learning rate.")
@click.option("--warmup-steps", type=count, metavar="N", help="The recipe's warm-up, in optimizer steps.")
@click.option("--ema-decay", type=float, help="The recipe's EMA decay per optimizer step.")
@click.option("--experiment", type=pairs, metavar="BATCHxACCUMULATION,...", help="Give each of these the same --hours.")
@click.option("--gpu", metavar="NAME", shell_complete=cards, help="The card for the experiment.")
@click.option("--csv", "csv_file", type=click.Path(path_type=Path), metavar="FILE", help="Write the experiment here.")
@output_options()
@job_options(default_timeout="10min")
def command(
    output: Output,
    experiment: list[tuple[int, int]] | None,
    gpu: str | None,
    csv_file: Path | None,
    **options: Any,
) -> None:
    """Keep batch, steps, epochs and learning rate consistent.

    Give --dataset-size, --batch and one of --epochs, --steps, --samples and --hours, and get the others. Or lay out an
    equal-time experiment for a command or workload.

    \b
      traincast schedule --dataset-size 50k --batch 32 --gpus 2 --epochs 3
      traincast schedule --dataset-size 200 --batch 1 --steps 800 --lr 5e-6 --to-batch 10
      traincast schedule --gpu 3090 --hours 2 --experiment 1x1,10x1,30x2 -- python train.py --bs {batch} \\
          --accumulate {accumulation} --steps {steps}
    """
    if experiment:
        _experiment(experiment, gpu, csv_file, output, options)
        return
    job = {name: options.pop(name) for name in _JOB_OPTIONS}
    if gpu or csv_file or any(job[name] for name in _WHAT_TO_RUN):
        raise InputError("--gpu, --csv and a command or workload go with --experiment, such as --experiment 1x1,10x1.")
    if options["dataset_size"] is None or options["batch"] is None:
        raise InputError("Give --dataset-size and --batch.")
    options["to_batch"] = options["to_batch"] or ()
    emit(schedule(**options), output)


def _experiment(
    experiment: list[tuple[int, int]], gpu: str | None, csv_file: Path | None, output: Output, options: dict[str, Any]
) -> None:
    unsuited = [flag for name, flag in _NOT_FOR_EXPERIMENTS.items() if options.pop(name)]
    if options.pop("gpus") != 1:
        unsuited.append("--gpus")
    if unsuited:
        raise InputError(f"An experiment gives each pair --hours on one card, so it takes no {unsuited[0]}.")
    if gpu is None or options["hours"] is None:
        raise InputError("--experiment needs a card and a time for each run, such as --gpu 3090 --hours 2.")
    if csv_file:
        _CSV.check(csv_file)
    from traincast.commands.schedule.experiment import equal_time  # the rest of the command starts without numpy

    with progress():
        result = equal_time(pairs=experiment, gpu=gpu, **options)
    try:
        emit(result, output)
        if not output.as_json and (commands := experiment_report.commands(result)):
            click.echo(f"\nCommands\n{commands}".encode())
    finally:
        if csv_file:
            _CSV.write(csv_file, experiment_report.as_csv(result).encode())
