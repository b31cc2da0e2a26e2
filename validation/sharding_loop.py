"""A plain training loop that uses FSDP when it has several ranks. Runs on the virtual GPU."""

import torch
from torch import nn
from torch.distributed import fsdp

from loops import training
from loops.setups import Setup
from loops.training import Steps, loop

_LLAMA = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "use_cache": False}


def _six_layers(setup: Setup) -> nn.Module:
    import transformers

    if setup.model == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=6, **_LLAMA))
    return transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=6))


@loop(_six_layers, "transformers.modeling_utils")
def train(setup: Setup, model: nn.Module) -> Steps:
    from traincast.workloads.finetuning import enable_checkpointing

    if setup.option("checkpointing", "") == "reentrant":
        model.gradient_checkpointing_enable({"use_reentrant": True})
    elif setup.has("checkpointing"):
        enable_checkpointing(model)
    if setup.ranks > 1:
        layers = {type(each[0]) for each in model.modules() if isinstance(each, nn.ModuleList)}
        model = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy(layers), device_id=0)
    else:
        model.cuda()
    optimizer = torch.optim.AdamW(model.train().parameters())
    for _ in range(3):
        for _ in range(int(setup.option("accumulation", "1"))):
            tokens = training.token_ids(setup)
            with training.autocast(setup):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield
