"""Calls that look alike and are not, each made several times. With the argument `long`, none takes the shortcut."""

import json
import signal
import sys
import threading

import torch
from _traincast_probe.recording import allocator_events, known_calls, recorder
from _traincast_probe.virtual import device
from torch import nn
from torch.utils.checkpoint import checkpoint

if sys.argv[1] == "long":
    known_calls._is_decided_by_signature = lambda *args: False
    device.take_allocator_events = bytes

SMALL_FLOATS = (torch.bfloat16, torch.float8_e4m3fn)

full_records = []
recorder.call_listeners.append(lambda *args: full_records.append(1))
seen = []


def card(*numbers, **options):
    return torch.tensor(numbers, device="cuda", **options)


def numbers(turn):
    x = card(1, 2, 3 + turn)
    for other in (2, 2.0, 3, True, False, torch.tensor(2.0, dtype=torch.float64), torch.tensor(turn)):
        seen.append([str((x[0] * other).dtype), (x * other).tolist()])
    seen.append([x.float().mul(torch.tensor(2.0).to(dtype).float()).tolist() for dtype in SMALL_FLOATS])
    seen.append([torch.div(x, 2, rounding_mode=mode).tolist() for mode in ("floor", None)])
    for dtype in (torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        seen.append([[str((x / 4).dtype), (x / 4).tolist()] for _ in range(2)])


def aliases(turn):
    x, y = card(1, 2, turn, 4), card(5, 6, 7, 8)
    before = x + 0
    x.mul_(x)
    x.mul_(y)
    x[1:3].add_(y[:2])
    x[2:].add_(y[2:])
    out = torch.empty(0, dtype=x.dtype, device="cuda")
    seen.append([x.tolist(), before.tolist(), torch.add(x, y, out=out).tolist(), torch.cat([x, x[:0], y]).tolist()])
    floats = [x.float(), y.float()]
    torch._foreach_mul_(floats, 2.0)
    seen.append(floats[0].tolist())


def sizes_from_values(turn):
    x = torch.arange(8, device="cuda")
    mask = x < turn
    seen.append(
        [x[mask].tolist(), x.masked_select(mask).tolist(), x[card(turn)].tolist(), (x % (turn + 1)).unique().tolist()]
    )
    x[mask] = card(*[-1] * turn, dtype=x.dtype)
    seen.append([x.tolist(), torch.randperm(6, device="cuda").tolist()])


def known_or_not(turn):
    large = torch.ones(300, 300, device="cuda")
    large = large if turn % 2 else large @ large
    seen.append((large * 3)[0, :2].tolist())


def errors(turn):
    table = torch.ones(4, 4, device="cuda")
    torch.use_deterministic_algorithms(turn == 3)
    try:
        seen.append(list(torch.histc(table, 4, 0, 1).shape))
    except RuntimeError as error:
        seen.append(str(error)[:20])
    torch.use_deterministic_algorithms(False)


def other_kinds(turn):
    x = torch.ones(4, 4, device="cuda")
    with torch.inference_mode():
        seen.append(nn.functional.linear(x, x).shape)
    with torch.device("cuda"):
        count.add_(torch.ones((), dtype=count.dtype))
    images = torch.ones(2, 8, 4, 4, device="cuda").to(memory_format=torch.channels_last)
    for torch.backends.cudnn.enabled in (False, True):
        seen.append(nn.functional.conv2d(images.double(), images.double(), padding=1).stride())
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        (x @ x).record_stream(torch.cuda.default_stream())
    thread = threading.Thread(target=lambda: seen.append((card(turn) + 1).tolist()))
    thread.start()
    thread.join()


def two_cards(turn):
    for name in ("cuda:0", "cuda:1"):
        x = torch.ones(4, 4, device=name)
        seen.append((x @ x + x).to("cuda:0").device.index)
        with torch.cuda.device(name):
            seen.append(torch.full((2,), 7, device="cuda").tolist())


def interrupted():
    """An exception from inside the shortcut, as from a signal's handler, reaches the script."""
    x, usual = card(1.0), recorder.enter
    x.t()

    def enter(card):
        recorder.enter = usual
        signal.raise_signal(signal.SIGINT)

    recorder.enter = enter
    try:
        x.t()
    except KeyboardInterrupt:
        seen.append("interrupted")


torch.manual_seed(0)
count = torch.zeros((), dtype=torch.long, device="cuda")
blocks = [nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)) for _ in range(12)]
model = nn.Sequential(*blocks).cuda()
optimizer = torch.optim.Adam(model.parameters())
for turn in range(5):
    for case in (numbers, aliases, sizes_from_values, known_or_not, errors, other_kinds, two_cards):
        case(turn)
    if turn == 1:
        torch.cuda.memory._set_allocator_settings("max_split_size_mb:64")
    for size in (16, 16, 24 if turn == 3 else 16):  # a pass that stops repeating
        with torch.autocast("cuda", cache_enabled=False):  # the cache is freed in the order of host addresses
            images = torch.randn(2, 8, size, size, device="cuda")
            loss = checkpoint(model[0], model(images), use_reentrant=turn % 2 == 0).float().mean()
        loss.backward()
    seen.append(loss.item())
    if turn < 3:  # or the run would be stopped as steady
        optimizer.step()
for _ in range(60):  # more operators than may wait on one another
    with torch.device("cuda"):
        count.add_(1)
seen.append(count.item())
interrupted()
facts = {"short": 1 - len(full_records) / recorder.operator_count(), "history": allocator_events.has_history}
print(json.dumps([seen, facts]))
