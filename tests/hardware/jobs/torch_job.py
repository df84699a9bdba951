"""PyTorch on the GPU, checked against PyTorch on the CPU."""

import copy

import torch
from limit import LIMIT, own_status, smi_total


def train(model, inputs):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()
    return model(inputs).detach().cpu()


print("stage: start, version", torch.__version__)
torch.cuda.init()
torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False
# Small whole numbers, so that sums and products are exact.
a = torch.randint(8, (128, 128)).float()

print("stage: copies")
on_gpu = a.cuda()
assert torch.equal(on_gpu.cpu(), a)

print("stage: kernels")
assert (on_gpu * 2 + 1).sum().item() == (a * 2 + 1).sum().item()

print("stage: matrix product")
assert torch.equal((on_gpu @ on_gpu).cpu(), a @ a)

print("stage: pinned memory and a stream")
with torch.cuda.stream(torch.cuda.Stream()):
    assert torch.equal((a.pin_memory().cuda(non_blocking=True) + 1).cpu(), a + 1)

print("stage: graph capture")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    on_gpu += 1
graph.replay()
graph.replay()
assert torch.equal(on_gpu.cpu(), a + 2)

print("stage: training with a convolution")
network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(144, 2))
images = torch.rand(8, 3, 8, 8)
torch.testing.assert_close(train(copy.deepcopy(network).cuda(), images.cuda()), train(network, images),
                           rtol=1e-3, atol=1e-3)

if LIMIT:
    print("stage: the limit")
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1] == LIMIT
    most = torch.empty(LIMIT // 4 * 3, dtype=torch.uint8, device="cuda")
    try:
        torch.empty_like(most)
        raise SystemExit("the limit does not hold")
    except torch.cuda.OutOfMemoryError:
        pass
    status = own_status()
    assert most.numel() <= status["memory"] <= LIMIT and status["launches"] > 0, status
    assert smi_total() in (None, LIMIT >> 20)
    del most
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] > LIMIT // 2
print("stage: exit")
