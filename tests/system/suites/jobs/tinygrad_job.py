"""tinygrad's CUDA backend. It opens the first libcuda.so on the library path, by its absolute name."""

import numpy as np
from tinygrad import Device, Tensor, TinyJit, nn
from tinygrad.helpers import Context, GlobalCounters

import stages

VALUES = np.arange(256, dtype=np.float32).reshape(16, 16)


def copies():
    # With any other default it would have probed for GPUs by itself.
    assert Device.DEFAULT == "CUDA"
    assert (Tensor(VALUES).realize().numpy() == VALUES).all()


def kernels():
    values = Tensor(VALUES).realize()
    before = GlobalCounters.kernel_count
    assert (values @ values).softmax().numpy().shape == VALUES.shape
    assert GlobalCounters.kernel_count > before


def second_device():
    assert (Tensor(VALUES).realize().to("CUDA:1").numpy() == VALUES).all()


def training_in_a_graph():
    layer = nn.Linear(16, 4)
    optimiser = nn.optim.SGD(nn.state.get_parameters(layer), lr=0.1)

    @TinyJit
    def step(batch):
        optimiser.zero_grad()
        loss = layer(batch).relu().mean().backward()
        return loss.realize(*optimiser.schedule_step())

    # The second step is recorded, and later ones update and launch the graph.
    with Context(TRAINING=1):
        for _ in range(4):
            assert step(Tensor(VALUES).realize()).numpy().shape == ()


stages.run(copies, kernels, second_device, training_in_a_graph)
