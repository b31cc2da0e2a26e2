"""A model whose weights alone are too large for the card. The tests paste the lines for FSDP at the marks."""

import sys

import torch
from torch import nn

# imports


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1024, 8192)
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(8192, 8192), nn.GELU()) for _ in range(24))

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return x.mean()


net = Net()
# sharding
net.to("cuda")
if "copied" in sys.argv:
    first = net.embed.weight + torch.zeros(8192, device="cuda")  # which a sharded weight cannot do
opt = torch.optim.SGD(net.parameters(), lr=0.1, foreach=False)
for tokens in torch.utils.data.DataLoader(torch.zeros(64, 16, dtype=torch.long), batch_size=8, shuffle=True):
    net(tokens.cuda()).backward()
    opt.step()
    opt.zero_grad()
