"""GPU-Insights' networks, rebuilt to its sizes: ResNet-50, ViT-B/16, the classic U-Net and a small diffusion U-Net."""

import itertools

import torch
from torch import nn
from torch.nn import functional

from loops import training
from loops.setups import Setup
from loops.training import Steps, loop, on_card

_SEGMENTATION_CLASSES = 21
_NORM_GROUPS, _TIME_WIDTH = 8, 512


class _Vit(nn.Module):
    def __init__(self, width: int = 768, depth: int = 12, patches: int = 196) -> None:
        super().__init__()
        self.patch = nn.Conv2d(3, width, 16, 16)
        self.summary, self.places = (nn.Parameter(torch.empty(1, count, width)) for count in (1, 1 + patches))
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 12, 4 * width, **options) for _ in range(depth))
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = torch.cat([self.summary.expand(len(images), -1, -1), self.patch(images).flatten(2).mT], 1)
        return self.head(self.norm(self.layers(tokens + self.places))[:, 0])


class _Segmenter(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> list[nn.Module]:
            convolutions = (nn.Conv2d(each, outputs, 3, padding=1, bias=False) for each in (inputs, outputs))
            return [part for each in convolutions for part in (each, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))]

        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList([nn.Sequential(*twice(3, widths[0]))])
        self.down.extend(nn.Sequential(nn.MaxPool2d(2), *twice(narrow, wide)) for narrow, wide in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in reversed(pairs))
        self.merge = nn.ModuleList(nn.Sequential(*twice(wide, narrow)) for narrow, wide in reversed(pairs))
        self.head = nn.Conv2d(widths[0], _SEGMENTATION_CLASSES, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in self.down:
            skips.append(x := down(x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, functional.pad(up(x), (0, 0, 0, 0))], 1))  # the source pads, here by nothing
        return self.head(x)


def _normed_convolution(inputs: int, outputs: int, bias: bool = False) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(_NORM_GROUPS, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1, bias=bias))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool = False) -> None:
        super().__init__()
        self.first, self.second = _normed_convolution(inputs, outputs), _normed_convolution(outputs, outputs)
        self.shift = nn.Linear(_TIME_WIDTH, outputs)
        self.bypass = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.norm = nn.GroupNorm(_NORM_GROUPS, outputs) if attends else None
        self.attention = nn.MultiheadAttention(outputs, 4, batch_first=True) if attends else None

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        x = self.second(self.first(x) + self.shift(functional.silu(time))[..., None, None]) + self.bypass(x)
        if self.attention is None:
            return x
        tokens = self.norm(x).flatten(2).mT
        return x + self.attention(tokens, tokens, tokens, need_weights=False)[0].mT.reshape(x.shape)


class _Denoiser(nn.Module):
    """Two residual blocks at each level, with attention at the third and in the middle."""

    def __init__(self, widths: tuple[int, ...] = (128, 256, 384, 512)) -> None:
        super().__init__()

        def level(inputs: int, outputs: int) -> nn.Module:
            return nn.ModuleList([_Residual(inputs, outputs), _Residual(outputs, outputs, outputs == widths[2])])

        self.time = nn.Sequential(nn.Linear(widths[0], _TIME_WIDTH), nn.SiLU(), nn.Linear(_TIME_WIDTH, _TIME_WIDTH))
        self.enter, self.leave = nn.Conv2d(3, widths[0], 3, padding=1), _normed_convolution(widths[0], 3, bias=True)
        self.down = nn.ModuleList(itertools.starmap(level, itertools.pairwise((widths[0], *widths))))
        self.halve = nn.ModuleList([*(nn.Conv2d(width, width, 3, 2, 1) for width in widths[:-1]), nn.Identity()])
        self.middle = nn.ModuleList(_Residual(widths[-1], widths[-1], attends) for attends in (True, False))
        rising = list(itertools.pairwise((widths[-1], *reversed(widths))))
        self.enlarge = nn.ModuleList([nn.Identity()])
        self.enlarge.extend(
            nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(wide, wide, 3, padding=1)) for wide, _ in rising[1:]
        )
        self.up = nn.ModuleList(level(wide + narrow, narrow) for wide, narrow in rising)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.enter(images)
        time, skips = self.time(images.new_ones(len(images), x.shape[1])), []
        for (first, second), halve in zip(self.down, self.halve, strict=True):
            skips.append(second(first(x, time), time))
            x = halve(skips[-1])
        for block in self.middle:
            x = block(x, time)
        for (first, second), enlarge in zip(self.up, self.enlarge, strict=True):
            x = second(first(torch.cat([enlarge(x), skips.pop()], 1), time), time)
        return self.leave(x)


def _small_resnet() -> nn.Module:
    """ResNet-50 for 32 pixels, whose stem keeps the resolution."""
    import torchvision

    model = torchvision.models.resnet50(num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return model


_NETWORKS = {
    "resnet50-cifar-own": _small_resnet,
    "vit-b16-own": _Vit,
    "unet2d-own": _Segmenter,
    "ddpm-unet-own": _Denoiser,
}


def network(setup: Setup) -> nn.Module:
    return on_card(_NETWORKS[setup.model]).to(memory_format=training.memory_format(setup))


def loss_of(setup: Setup, outputs: torch.Tensor) -> torch.Tensor:
    if setup.model == "ddpm-unet-own":
        return functional.mse_loss(outputs, torch.randn_like(outputs))
    return functional.cross_entropy(outputs, outputs.new_zeros(len(outputs), *outputs.shape[2:], dtype=torch.long))


@loop(network)
def training_time(setup: Setup, model: nn.Module) -> Steps:
    """Compiled. The source also used CUDA graphs, which save only host time, and that bounds none of its rows."""
    optimizer, images = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True), training.images_and_labels(setup)[0]
    compiled, scales_loss = torch.compile(model), setup.precision == "amp-fp16"
    yield from training.timed_steps(
        setup, lambda: loss_of(setup, compiled(images)), optimizer, scales_loss=scales_loss, waits=False
    )


@loop(network, "torchvision")
def training_memory(setup: Setup, model: nn.Module) -> Steps:
    """Eager, with every batch put on the card beforehand."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    label_shape = (setup.batch, *setup.sides) if isinstance(model, _Segmenter) else (setup.batch,)
    batches = [
        (training.images_and_labels(setup)[0], torch.empty(label_shape, dtype=torch.long, device="cuda"))
        for _ in range(int(setup.option("samples_on_gpu")) // setup.batch)
    ]
    for images, labels in batches[: training.STEPS + 1]:
        optimizer.zero_grad()
        with training.autocast(setup):
            if isinstance(model, _Denoiser):
                loss = loss_of(setup, model(images + torch.randn_like(images)))
            else:
                loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        yield
