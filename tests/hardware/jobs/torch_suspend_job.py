"""PyTorch is suspended and resumed, by order and by itself, and keeps its tensors and its graph."""

import os
import subprocess
import time

import torch
from limit import own_status

IS_BARE = "CALRUN" not in os.environ


def order(flag):
    start = time.perf_counter()
    subprocess.run([os.environ["CALRUN"], flag, str(os.getpid())], check=True)
    print(f"{flag} takes {time.perf_counter() - start:.2f} s")


def used_megabytes():
    answer = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return int(answer.split()[0])


def check(replays):
    graph.replay()
    assert torch.equal(numbers.cpu(), torch.arange(len(numbers)) + replays)


print("stage: start, version", torch.__version__)
numbers = torch.arange(1 << 27, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    numbers += 1
check(1)

print("stage: by order")
if not IS_BARE:
    order("--suspend")
    suspended = used_megabytes()
    assert own_status()["suspended"] and own_status()["host_memory"] >= 1 << 30
    order("--resume")
    assert used_megabytes() - suspended >= 1024
check(2)

print("stage: by itself")
while not IS_BARE and not own_status()["suspended"]:
    time.sleep(0.2)
check(3)
print("stage: exit")
