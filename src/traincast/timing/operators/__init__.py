"""From one operator in a trace to its kernels, the host's work in launching them, and whether the host then waits."""

import functools
import re

import msgspec

from traincast.timing.kernels import Kernel
from traincast.timing.operators import convolution, flash_attn, matrix, streaming, triton
from traincast.timing.operators.streaming import Rule, as_kind
from traincast.timing.operators.tensors import Invocation, Tensor
from traincast.trace import records

# The first pattern that matches the whole name, less `aten::` and the overload, has the rule.
_RULES: dict[str, Rule] = {
    r"b?mm|addmm_?|baddbmm_?|_addmm_activation|_scaled_mm|_int_mm": matrix.matmul,
    r"_(scaled_)?grouped_mm": matrix.grouped_matmul,
    r"bitsandbytes::(gemm_4bit|int8_(linear_matmul|(mixed_)?scaled_mm))": matrix.quantised_matmul,
    r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?": matrix.attention,
    r"_(flash|efficient)_attention_(for|back)ward": matrix.attention,
    r"(traincast::flash_attention|flash_attn(_3)?::_flash_attn(_varlen)?)_(for|back)ward": flash_attn.attention,
    r"\w*flash_attn\w*::(varlen_)?[fb]wd": flash_attn.attention,
    r"_cudnn_rnn(_backward)?": matrix.recurrent,
    r"convolution": convolution.forward,
    r"convolution_backward": convolution.backward,
    r"_?(cudnn|native)_batch_norm\w*|_batch_norm\w+": streaming.batch_norm,
    r"(native_layer_norm|_fused_rms_norm)(_backward)?": streaming.layer_norm,
    r"native_group_norm(_backward)?": streaming.group_norm,
    r"_(log_|safe_)?softmax(_backward_data)?": streaming.softmax,
    r"_(amp_)?foreach_\w+|_fused_(adamw?|sgd|adagrad)_": streaming.many_tensors,
    r"bitsandbytes::optimizer_update\w+": streaming.quantised_optimizer,
    r"bitsandbytes::dequantize_(4bit|blockwise)": streaming.dequantise,
    r"bitsandbytes::\w+": as_kind("cast", unmeasured="bitsandbytes kernels"),
    r"kernel::triton_(poi|for|per|red)_\w*": triton.generated,
    r"kernel::\w+": triton.by_source,
    r"\w*(pool|upsample|pad[123]d|grid_sampler|unfold)\w*_backward|col2im": as_kind("pooling_backward"),
    r"\w*(pool|upsample|pad[123]d|grid_sampler)\w*|im2col": as_kind("pooling"),
    r"(nan)?sum|mean|prod|a?max|a?min|aminmax|arg(max|min)|any|all|(var|std)(_mean)?|(linalg_vector_)?norm"
    r"|logsumexp|count_nonzero|v?dot|(add)?mv|equal|nonzero|_weight_norm_interface\w*"
    r"|(mse|smooth_l1|huber)_loss|binary_cross_entropy(_with_logits)?": as_kind("reduction"),
    r"embedding|index(_select)?|gather|take|masked_select": streaming.gather,
    r"_?index_(put|add|copy|fill)\w*|scatter\w*|masked_scatter_?": streaming.scatter,
    r"(slice|select|embedding_dense|nll_loss(2d)?)_backward|constant_pad_nd": streaming.placed_in_zeros,
    r"nll_loss(2d)?_forward": streaming.picks_labels,
    r"new_\w+": streaming.elementwise,
    r"split_with_sizes_copy|_chunk_cat|fsdp::\w*(copy_in|copy_out|copy|chunk_cat)_?": as_kind("elementwise"),
    r"cat|stack|roll|flip|repeat(_interleave)?|cum(sum|prod)|glu|pixel_(un)?shuffle": as_kind("strided"),
    r"sort|topk|kthvalue|median|_?unique\w*|randperm|multinomial|_fft_\w+": streaming.in_several_passes,
    r"_?linalg_\w+|\w*(cholesky|solve|cdist|ctc_loss|conv)\w*|.*::.*": streaming.unknown,
}
_READS_BACK = re.compile(
    r"aten::(_local_scalar_dense|equal|nonzero|masked_select|_?unique\w*|bincount|_linalg_check_errors)(\.\w+)?"
    r"|aten::repeat_interleave\.Tensor|torchvision::nms|cuda::synchronize"
)
OFFLOADED_WORK = "host::offloaded"  # its argument is the bytes that the CPU reads and writes
# Their arguments are checked, and their kernels launched, by Python. Inductor's own launch is far shorter.
_WRITTEN_IN_PYTHON = re.compile(r"bitsandbytes::|flash_attn(_3)?::_|traincast::flash|kernel::(?!triton_)")
_COMMUNICATES = re.compile(r"_?c10d\w*::")


class Cost(msgspec.Struct, frozen=True):
    kernels: list[Kernel]
    host: dict[str, int]  # how often the host does each of its kinds of work
    waits: bool


def cost_of(call: records.Call, launches: int, backends: records.Backends) -> Cost:
    if call.name == OFFLOADED_WORK:
        return Cost([], {"offloaded_byte": call.args[0]}, True)
    invocation = Invocation(call, backends)
    if transfer := _transfer(invocation):
        return transfer
    waits = bool(_READS_BACK.fullmatch(call.name)) or _indexes_by_mask(invocation)
    if not launches or _COMMUNICATES.match(call.name):
        return Cost([], {"wait" if waits else "view": 1}, waits)
    kernels = _kernels(invocation)
    return Cost(kernels, _host_work(invocation, kernels, launches) | ({"wait": 1} if waits else {}), waits)


@functools.cache
def _rule(name: str) -> Rule | None:
    return next((rule for pattern, rule in _RULES.items() if re.fullmatch(pattern, name.removeprefix("aten::"))), None)


def _kernels(call: Invocation) -> list[Kernel]:
    rule = _rule(call.name) or (streaming.elementwise if streaming.is_elementwise(call) else streaming.unknown)
    try:
        return rule(call)
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError):
        return streaming.unknown(call)  # another overload, or another release's arguments


def _host_work(call: Invocation, kernels: list[Kernel], launches: int) -> dict[str, int]:
    operator = "python_operator" if _WRITTEN_IN_PYTHON.match(call.name) else "operator"
    if call.name.startswith("kernel::"):
        return {operator: 1}
    kinds = [kernel.kind for kernel in kernels]
    convolutions = sum("convolution" in kind or "depthwise" in kind for kind in kinds)
    work = {
        operator: 1,
        "extra_launch": 0 if convolutions else launches - 1,  # the stand-in cuDNN's launches are not the real one's
        "library": sum("matmul" in kind or "attention" in kind for kind in kinds) + ("::cudnn" in call.name),
        "convolution": convolutions,
        "listed_tensor": len(call.inputs + call.outputs) if "many_tensors" in kinds else 0,
    }
    return {name: count for name, count in work.items() if count}


def _transfer(call: Invocation) -> Cost | None:
    """A copy between host and card. One that does not block is taken to be from pinned memory."""
    if call.name not in ("aten::_to_copy", "aten::copy_") or len(call.on_gpu) == len(call.inputs + call.outputs):
        return None
    blocks = not (call.kwargs.get("non_blocking") or call.arg(2))
    size_bytes = max((tensor.bytes for tensor in call.outputs), default=0)
    kernel = Kernel(kind="pageable_transfer" if blocks else "pinned_transfer", bytes=size_bytes)
    return Cost([kernel], {"operator": 1, "wait": int(blocks)}, blocks)


def _indexes_by_mask(call: Invocation) -> bool:
    """Whether the call selects by a boolean mask, which makes the host wait.

    The size of the selection must be read back. Writing one number through a mask is only a fill.
    """
    if call.name not in ("aten::index", "aten::index_put_", "aten::index_put", "aten::_index_put_impl_"):
        return False
    value = call.arg(2)
    is_fill = isinstance(value, Tensor) and not value.gpu and value.count == 1
    return not is_fill and any(tensor.dtype == "bool" and tensor.gpu for tensor in call.inputs[1:])
