"""Where each coefficient starts, from how the hardware and the kernels work, and how far the fit may move it.

A spread is the standard deviation of the coefficient's logarithm. What the data say nothing about stays at its prior.
"""

TIGHT, USUAL, LOOSE = 0.15, 0.4, 0.7

_CARD = {
    # The share of the nominal bandwidth that a plain copy reaches.
    "memory.hbm": (0.88, 0.03),
    "memory.gddr": (0.88, 0.03),
    "memory.ecc_gddr": (0.8, 0.05),
    "cache.reach": (1.0, LOOSE),
    "cache.miss_odds": (0.7, LOOSE),
    # The half-precision peak per watt above which the power limit lowers the clock.
    "power.volta_tflops_per_watt": (0.5, USUAL),
    "power.turing_tflops_per_watt": (0.4, USUAL),
    "power.ampere_tflops_per_watt": (0.5, USUAL),
    "power.a100_tflops_per_watt": (1.2, USUAL),
    "power.ada_tflops_per_watt": (0.7, USUAL),
    "power.hopper_tflops_per_watt": (1.5, USUAL),
    "power.falloff": (0.7, 0.07),
    "power.fp32_load": (5.0, USUAL),
    "power.streaming_load": (2.5, LOOSE),
    "power.geforce_boost": (1.08, 0.05),
    "arithmetic.fp32": (0.9, TIGHT),
    "arithmetic.shared_lanes": (0.7, TIGHT),
    "arithmetic.hopper_loads": (0.6, USUAL),
    "arithmetic.tf32_transposed": (0.9, USUAL),
    "arithmetic.tf32_transposed_hopper": (0.6, USUAL),
    "arithmetic.winograd_gain": (1.6, USUAL),
    "arithmetic.fp16_on_gtx_16": (0.15, USUAL),
    "arithmetic.emulated_bf16": (0.5, USUAL),
    "arithmetic.emulated_bf16_hbm": (0.5, USUAL),
    "kernel.launch_cycles": (4500, USUAL),
    "kernel.idle_share": (0.5, USUAL),
    "kernel.overlap": (2.5, TIGHT),
    "transfer.pcie": (0.8, 0.03),
    "transfer.pageable_gb_s": (15.0, USUAL),
}

_HOST_MICROSECONDS = {
    "view": (3.0, 0.2),
    "operator": (12.0, 0.2),
    "optimizer_operator": (8.0, 0.2),
    # These two are bitsandbytes' own, timed on the virtual GPU: see internals/timing.md.
    "python_operator": (150.0, 0.2),
    "optimizer_python_operator": (55.0, 0.2),
    "extra_launch": (4.0, 0.2),
    "library": (12.0, 0.2),
    "convolution": (40.0, USUAL),
    "listed_tensor": (1.5, 0.2),
    "wait": (15.0, 0.2),
}

# By kind: the share of the sustained arithmetic rate, SM cycles for an element, and traffic over the least possible.
_MATRIX = {
    "matmul": (0.97, 0.03, 1.0),
    "unaligned_matmul": (0.8, 0.04, 1.3),
    "convolution": (0.9, 0.04, 1.2),
    "convolution_weight": (0.8, 0.04, 1.2),
    "winograd_convolution": (0.9, 0.04, 1.2),
    "strided_convolution_input": (0.6, 0.06, 1.5),
    "convolution_3d": (0.9, 0.04, 1.2),
    "convolution_3d_input": (0.9, 0.04, 1.2),
    "convolution_3d_weight": (0.8, 0.04, 1.2),
    "strided_convolution_3d_input": (0.6, 0.06, 1.5),
    "grouped_convolution": (0.8, 0.04, 1.5),
    "flash_attention": (0.9, 0.05, 1.0),
    "flash_attention_backward": (0.85, 0.05, 1.5),
    "efficient_attention": (0.75, 0.08, 1.0),
    "efficient_attention_backward": (0.6, 0.12, 1.5),
    "cudnn_attention": (0.9, 0.15, 1.0),
    "cudnn_attention_backward": (0.8, 0.15, 1.5),
}
_STREAMING = {
    "elementwise": (0.1, 1.0),
    "cast": (0.4, 1.0),
    "dequantise": (0.33, 1.0),  # from two published timings: see internals/timing.md
    "strided": (0.5, 1.0),
    "transpose": (0.8, 1.5),
    "reduction": (0.2, 1.1),
    "compiled_reduction": (0.2, 1.1),
    "many_tensors": (0.3, 1.05),
    "softmax": (0.6, 1.1),
    "layer_norm": (0.5, 1.1),
    "layer_norm_backward": (0.5, 1.1),
    "rms_norm": (0.3, 1.1),
    "rms_norm_backward": (0.3, 1.1),
    "group_norm": (0.5, 1.1),
    "group_norm_backward": (0.5, 1.1),
    "batch_norm": (0.3, 1.0),
    "batch_norm_backward": (0.3, 1.0),
    "batch_norm_channels_last": (0.15, 1.0),
    "batch_norm_inference": (0.4, 1.0),
    "pooling": (1.0, 1.2),
    "pooling_backward": (2.0, 1.5),
    "layout": (0.3, 1.0),
    "pointwise_layout": (0.15, 0.5),
    "depthwise": (0.15, 1.3),
    "depthwise_weight": (0.2, 1.5),
    "depthwise_channels_last": (0.08, 1.2),
    "depthwise_channels_last_weight": (0.15, 1.5),
}

PRIORS = _CARD | {f"host.{name}_us": prior for name, prior in _HOST_MICROSECONDS.items()}
for _kind, (_efficiency, *_) in _MATRIX.items():
    PRIORS[f"{_kind}.efficiency"] = (_efficiency, TIGHT)
for _kind, (*_, _cycles, _traffic) in (_MATRIX | _STREAMING).items():
    PRIORS[f"{_kind}.cycles"] = (_cycles, LOOSE)
    PRIORS[f"{_kind}.traffic"] = (_traffic, USUAL if _traffic != 1 else TIGHT)
PRIORS["elementwise.traffic"] = (1.0, 0.01)  # it defines the memory's efficiency
