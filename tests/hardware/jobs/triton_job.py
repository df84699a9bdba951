"""A Triton kernel on PyTorch's tensors, checked on the CPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(source, target, count, BLOCK: tl.constexpr):
    indices = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + indices, 3 * tl.load(source + indices, mask=indices < count), mask=indices < count)


print("stage: tensors, version", triton.__version__)
a = torch.arange(1000, dtype=torch.float32)
on_gpu = a.cuda()
result = torch.zeros_like(on_gpu)

print("stage: compile and launch")
scale[(8,)](on_gpu, result, len(a), BLOCK=128)
assert torch.equal(result.cpu(), 3 * a)
print("stage: exit")
