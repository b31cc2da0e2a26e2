"""How each source is rebuilt: card, libraries and loop. None of this looks at a measured value."""

import sys
from dataclasses import dataclass

from loops.runner import ROOT, Environment
from traincast.hardware.catalogue import find_card
from traincast.hardware.overhead import context_bytes
from traincast.launch.environment import CUDA_VERSION

OLD_PYTHON = ROOT / ".venvs" / "oldest-torch" / "bin" / "python"
# torch 1 kept no cuBLAS workspace in its allocator, and its CUDA loaded every kernel at start-up.
_TORCH_1 = {"variables": (("CUBLAS_WORKSPACE_CONFIG", ":0:0"),), "cuda": (11, 3)}


@dataclass(frozen=True)
class Source:
    gpu: str
    loop: str
    packages: tuple[str, ...] = ()
    old_torch: bool = True  # 2.4, the oldest that traincast runs
    cuda: tuple[int, int] = (12, 1)
    variables: tuple[tuple[str, str], ...] = ()

    @property
    def context_bytes(self) -> int:
        return context_bytes(find_card(self.gpu), self.cuda)

    def environment(self, old_python: str) -> Environment:
        return Environment(
            python=old_python if self.old_torch else sys.executable,
            packages=self.packages,
            variables=self.variables,
            in_use_bytes=self.context_bytes - context_bytes(find_card(self.gpu), CUDA_VERSION),  # an older CUDA's extra
        )


def _sdpa(gpu: str, transformers: str) -> Source:
    return Source(gpu, "loops.transformers_docs:sdpa_benchmark", (f"transformers=={transformers}",))


SOURCES = {
    "hf_sdpa_bert": _sdpa("a100-sxm-80gb", "4.41.2"),
    "hf_sdpa_bert_pr": _sdpa("a100-sxm-80gb", "4.41.2"),  # the first release that has the pull request
    "hf_sdpa_gpt2": _sdpa("rtx-3080-ti-laptop", "4.42.4"),
    "hf_sdpa_neox": _sdpa("rtx-3080-ti-laptop", "4.42.4"),
    "hf_sdpa_biogpt": _sdpa("rtx-2060-super", "4.45.2"),
    "hf_sdpa_albert": _sdpa("rtx-2060-super", "4.45.2"),
    "hf_sdpa_albert_pr": _sdpa("rtx-2060-super", "4.45.2"),
    "hf_sdpa_opt": _sdpa("l40s", "4.46.3"),
    "hf_anatomy": Source(
        "v100-sxm-16gb", "loops.transformers_docs:trainer_of_2022", ("transformers==4.41.2",), **_TORCH_1
    ),
    "canifinetune": Source(
        "rtx-4080",
        "loops.language_models:canifinetune",
        ("transformers==5.8.1", "peft==0.19.1", "bitsandbytes==0.49.2"),
        old_torch=False,
    ),
    # On torch 2, as its idle memory holds two cuBLAS workspaces.
    "pepr": Source("rtx-3090", "loops.classifiers:pepr", ("timm==0.6.13",)),
    "timm_3090": Source("rtx-3090", "loops.timm_benchmark:training_memory", ("timm==0.6.7",), **_TORCH_1),
    "vmamba_log": Source("a100-sxm-80gb", "loops.classifiers:vmamba", ("timm==0.6.13",)),
    # Its smallest perceptrons, which are not scored, take 1,443 MiB: so every kernel was loaded at start-up.
    "gpumemnet": Source("a100-sxm-40gb", "loops.classifiers:plain", ("timm==0.6.13",), cuda=(11, 6)),
    "xmem": Source("rtx-3060", "loops.classifiers:plain"),
    "peft_flux2": Source("l40s", "loops.peft_comparison:flux_memory", old_torch=False),
    "maisi": Source("a100-sxm-80gb", "loops.medical:maisi", ("einops==0.8.1",), old_torch=False),
    "monai_issue": Source("rtx-4070", "loops.medical:swin_unetr", ("einops==0.8.1",), old_torch=False),
    "dreambooth_t4": Source("t4", "loops.workloads:dreambooth_memory", old_torch=False),
}
