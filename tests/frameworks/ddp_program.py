"""Two processes train halves of a batch. Their averaged gradient must be that of the whole."""

import contextlib
import copy
import itertools
import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradops.torch


def train(rank, rendezvous):
    distributed.init_process_group(
        "gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2
    )
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    for enabled, sharded in itertools.product([True, False], repeat=2):
        plain = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3, stride=2)).double()
        model = copy.deepcopy(plain) if enabled else gradops.torch.accelerate(copy.deepcopy(plain))
        model = (
            fully_shard(model, mesh=mesh) if sharded else nn.parallel.DistributedDataParallel(model)
        )
        for batch in torch.randn(2, 4, 3, 12, 12).double():
            with gradops.torch.enable() if enabled else contextlib.nullcontext():
                model(batch.chunk(2)[rank]).square().mean().backward()
            assert gradops.torch.report().ran == {"convolution": 2, "convolution_backward": 2}
            plain(batch).square().mean().backward()
        torch.testing.assert_close(
            [p.grad.full_tensor() if sharded else p.grad for p in model.parameters()],
            [p.grad for p in plain.parameters()],
        )
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, args=(sys.argv[1],), nprocs=2)
