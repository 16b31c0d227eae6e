"""Two processes train halves of a batch. Their averaged gradient must be that of the whole."""

import copy
import sys

import torch
from torch import distributed, nn

import gradops.torch


def train(rank, rendezvous):
    distributed.init_process_group(
        "gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2
    )
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3, stride=2)).double()
    model = nn.parallel.DistributedDataParallel(gradops.torch.accelerate(copy.deepcopy(plain)))
    for batch in torch.randn(2, 4, 3, 12, 12).double():
        model(batch.chunk(2)[rank]).square().mean().backward()
        plain(batch).square().mean().backward()
    torch.testing.assert_close(
        [p.grad for p in model.parameters()], [p.grad for p in plain.parameters()]
    )
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, args=(sys.argv[1],), nprocs=2)
