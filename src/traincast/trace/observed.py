"""What really ran, and how much of the run was seen."""

import collections
import itertools
import math
import re
import statistics
from collections.abc import Iterator
from typing import Any

from traincast.results.fit import Coverage, Observed
from traincast.trace import records
from traincast.trace.run import Process

_MATRIX_OPERATORS = re.compile(r"aten::(addmm|mm|bmm|baddbmm|convolution_backward|_cudnn_rnn_backward)\b")
_ATTENTION_KERNELS = {"cudnn_attention": "cudnn", "flash_": "flash", "efficient_attention": "efficient"}
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
# Operators that no gradient's formula uses, so that a backward pass runs them only to compute activations again.
_FORWARD_OPERATORS = re.compile(r"aten::(relu_?|gelu|silu_?|_softmax|\w+_(layer|group|batch)_norm|\w+_attention)(\.|$)")
_MAX_SHAPES = 8


def observe(process: Process) -> Observed:
    optimizers = {each.number: each for each in process.all(records.Optimizer)}.values()  # as each last was
    weights = sum((collections.Counter(each.parameter_counts) for each in optimizers), collections.Counter[str]())
    names = [f"{each.name} ({each.variant})" if each.variant else each.name for each in optimizers]
    torch, backward_calls = process.last(records.Torch), [process.calls[each] for each in process.backward_calls()]
    return Observed(
        input_shapes=_largest_inputs(process),
        precision=_commonest_precision(_backward_elements(backward_calls)),
        weight_precision=_commonest_precision(weights),
        optimizer=", ".join(names) or None,
        attention=_attention(process),
        trained_parameters=weights.total(),
        torch_version=torch.version if torch else "",
        checkpointing=_recomputes(process, backward_calls),
        quantization=_quantization(process),
        models=tuple(dict.fromkeys(call.model for call in _network_calls(process))),
    )


def coverage(process: Process, stop_reason: str) -> Coverage:
    updates = collections.Counter(update.optimizer for update in process.all(records.Update))
    calls = training_calls(process)
    shapes_by_model = collections.Counter(model for model, _ in {(call.model, str(call.inputs)) for call in calls})
    epoch = process.last(records.EpochStart)
    return Coverage(
        steps=min(updates.values(), default=len(process.all(records.Backward))),
        shapes=max(shapes_by_model.values(), default=0),
        batches_scanned=sum(scan.batches for scan in process.all(records.Scan)),
        evaluation_seen=_saw_evaluation(process, stop_reason == "failed"),
        stop_reason=stop_reason,
        epochs=epoch.number if epoch else None,
        total_epochs=epoch.total if epoch else None,
    )


def _saw_evaluation(process: Process, has_failed: bool) -> bool:
    """Whether an evaluation was seen. The one that a failed run ended with may be what it failed in."""
    kinds = [type(each) for each in process.outline if isinstance(each, records.Evaluation | records.Backward)]
    while has_failed and kinds[-1:] == [records.Evaluation]:
        kinds.pop()
    return records.Evaluation in kinds


def was_steered(process: Process) -> bool:
    """Whether the probe gave the script other batches, or ended its epochs early."""
    return any(stage.name not in ("later_steps", "steadying") for stage in process.all(records.Stage))


def restart_to_time(process: Process) -> records.Stage | None:
    """Where the steps that stand for most of the job begin, if the first ones do not.

    That is the last point at which the script began to train more parameters, with half of its epochs or more to go.
    """
    found, stage, updates, is_early = None, None, 0, True
    for record in process.outline:
        match record:
            case records.Stage():
                stage, updates = record, 0
            case records.EpochStart(number, total) if not updates:
                is_early = number - 1 <= total / 2
            case records.Update():
                updates += 1
                if updates == 2 and is_early and stage == records.Stage("steadying"):
                    found = stage
    return found


def timed_records(process: Process) -> Iterator[records.Record]:
    """The outline and the operators from the point at which the job's usual steps begin."""
    restart, remaining = restart_to_time(process), iter(process.without_memory.records)
    if restart:
        next(record for record in remaining if record is restart)
    return remaining


def _before_later_epochs(process: Process) -> Iterator[records.Record]:
    """The outline up to where each epoch is cut to a step, which a framework may take before its passes are done."""
    return itertools.takewhile(lambda record: record != records.Stage("later_epochs"), process.outline)


def training_calls(process: Process) -> list[records.ModelCall]:
    """Calls of a model between the first backward pass and the last, or else all but those of an evaluation."""
    calls: list[records.ModelCall] = []
    waiting: list[records.ModelCall] = []
    passes, is_evaluating = 0, False
    for record in process.outline:
        if isinstance(record, records.ModelCall):
            # An evaluation's loss and metrics are modules too, which stay in training mode.
            is_evaluating = record.is_evaluation or (is_evaluating and not record.with_gradients)
            if not is_evaluating and (passes or record.with_gradients):
                waiting.append(record)
        elif isinstance(record, records.Backward):
            calls += waiting
            waiting, passes, is_evaluating = [], passes + 1, False
    return [call for call in calls or waiting if call.inputs]


def training_loader(process: Process) -> records.Loader | None:
    latest = None
    fed: collections.Counter[int] = collections.Counter()
    for record in process.outline:
        if isinstance(record, records.Batch):
            latest = record.loader
        elif isinstance(record, records.Backward) and latest is not None:
            fed[latest], latest = fed[latest] + 1, None
    return max(
        (each for each in process.all(records.Loader) if fed[each.number]), key=lambda e: fed[e.number], default=None
    )


def batch_candidates(process: Process) -> list[int]:
    """The sizes that could be the batch, likeliest first."""
    sizes = []
    calls = training_calls(process)
    for call in calls:
        shapes = [shape for _, shape in call.inputs if shape]
        sizes += [call.listed_samples] if call.listed_samples else []
        sizes += [shape[axis] for axis in (0, 1) for shape in shapes if len(shape) > axis]
    if not calls:  # a model made of plain functions
        outputs = [tensor for call in process.calls.values() for tensor in call.outputs if tensor]
        sizes = [tensor["shape"][0] for tensor in outputs if tensor["shape"]]
    return list(dict.fromkeys(sizes))


def batch_of(process: Process) -> int | None:
    loader = training_loader(process)
    if loader and loader.batch_size:
        return min(loader.batch_size, loader.samples or loader.batch_size)
    call = next(iter(training_calls(process)), None)
    return (call.listed_samples or _batch_after_length(process, call) or _agreed_size(call)) if call else None


def _agreed_size(call: records.ModelCall) -> int | None:
    """The first size of a call's inputs, if they agree on it. A size of 1 may be broadcast, and so agrees with any."""
    sizes = {shape[0] for _, shape in call.inputs if shape}
    return max(sizes) if sizes and len(sizes - {1}) <= 1 else None


def _batch_after_length(process: Process, call: records.ModelCall) -> int | None:
    """The batch of a model whose input has the length first, or None.

    torch's RNNs and transformers take the length first by default. Their kernels tell which axis is the batch.
    """
    shape = call.inputs[0][1]
    for each in process.calls.values() if len(shape) in (2, 3) else ():
        if each.name == "aten::_cudnn_rnn":
            return shape[1] if each.args[4]["shape"][1] == shape[1] else None
        if each.name.startswith("aten::_scaled_dot_product"):
            return shape[1] if each.args[0]["shape"][:3:2] == [shape[1], shape[0]] else None
    return None


def accumulation_of(process: Process) -> int:
    """Passes per update of any optimizer. Further passes over one batch, such as a GAN's, add no samples."""
    steps, passes, batches = [], 0, 0
    for record in _before_later_epochs(process):
        if isinstance(record, records.Backward):
            passes += 1
        elif isinstance(record, records.Batch):
            batches += 1
        elif isinstance(record, records.Update) and passes:
            steps.append((passes, batches))
            passes = batches = 0
    # The first step may have fetched batches for all the others.
    counts = [min(step) for step in steps[1:] if step[1]] or [passes for passes, _ in steps]
    return statistics.median_high(counts) if counts else 1


def _network_calls(process: Process) -> list[records.ModelCall]:
    calls = [call for call in training_calls(process) if not call.is_criterion]
    # A loss that is the only module called holds the model.
    return [call for call in calls if "Loss" not in call.model] or calls


def _largest_inputs(process: Process) -> list[list[int]]:
    largest: dict[str, list[list[int]]] = {}
    for call in _network_calls(process):
        shapes = [shape for _, shape in call.inputs]
        largest[call.model] = max(largest.get(call.model, []), shapes, key=lambda each: sum(map(math.prod, each)))
    distinct = dict.fromkeys(tuple(shape) for shapes in largest.values() for shape in shapes if shape)
    return [list(shape) for shape in distinct][:_MAX_SHAPES]


def _tensors(items: list[Any]) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)]


def _recomputes(process: Process, backward_calls: list[records.Call]) -> bool | None:
    if any(_FORWARD_OPERATORS.match(call.name) for call in backward_calls):
        return True
    has_such_operators = any(_FORWARD_OPERATORS.match(call.name) for call in process.calls.values())
    is_compiled = any(call.name.startswith("kernel::triton_") for call in process.calls.values())
    return False if backward_calls and has_such_operators and not is_compiled else None


def _quantization(process: Process) -> str | None:
    for call in process.calls.values():
        if call.name.startswith("bitsandbytes::int8_"):
            return "int8"
        if call.name.startswith("bitsandbytes::") and "_4bit" in call.name:
            return "fp4" if "fp4" in (*call.args, *call.kwargs.values()) else "nf4"
    return None


def _backward_elements(backward_calls: list[records.Call]) -> collections.Counter[str]:
    elements: collections.Counter[str] = collections.Counter()
    for call in backward_calls:
        if _MATRIX_OPERATORS.match(call.name):
            for tensor in _tensors(call.args):
                if "float" in tensor["dtype"]:
                    elements[tensor["dtype"]] += math.prod(tensor["shape"])
    return elements


def _commonest_precision(counts: collections.Counter[str]) -> str | None:
    return next((_PRECISIONS.get(dtype, dtype) for dtype, _ in counts.most_common(1)), None)


def _attention(process: Process) -> str | None:
    names = {call.name for call in process.calls.values()}
    kinds = {kind for part, kind in _ATTENTION_KERNELS.items() if any(part in name for name in names)}
    for call in process.calls.values():
        if call.name in ("aten::_softmax", "aten::_safe_softmax") and "aten::bmm" in names:
            shape = call.args[0]["shape"]
            if len(shape) >= 3 and shape[-1] == shape[-2] and call.args[1] in (-1, len(shape) - 1):
                kinds.add("math")
    return ", ".join(sorted(kinds)) or None
