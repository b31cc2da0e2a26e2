"""The unit of GPU work: what a kernel must do, whichever card it runs on."""

import math
from typing import Literal

import msgspec

# `tf32x3` is fp32 built from three TF32 products, as the efficient attention kernel does whatever the TF32 switch says.
# `tf32_transposed` has an operand that does not run along the sum. Tensor cores transpose only 16-bit tiles for free.
Precision = Literal["fp64", "fp32", "tf32", "tf32_transposed", "tf32x3", "fp16", "bf16", "fp8"]


class Kernel(msgspec.Struct, frozen=True, kw_only=True):
    kind: str  # kernels of one kind share their coefficients
    bytes: float  # read and written, each once
    elements: float = 0  # that the SMs must load and index: the limit where arithmetic and memory are both fast
    flops: float = 0  # with the padding that tiles need
    precision: Precision = "fp32"
    blocks: float = math.inf  # into how many parts the work divides; fewer than the card has SMs leaves some idle
    launches: int = 1
    unmeasured: str = ""  # names work that has a rule, but few recent measurements or none
    erratic: str = ""  # names work for which a library has been measured to choose a far slower kernel
    unknown: str = ""  # names an operator that has no rule
