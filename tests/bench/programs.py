"""The steady loop of a real program: prints one step's median time, in microseconds."""

import statistics
import sys
import time
from typing import Any, Callable

Step = Callable[[], Any]


def opencv() -> Step:
    import cv2
    import numpy
    if not cv2.ocl.useOpenCL():
        sys.exit("OpenCV has no OpenCL device")
    frame = numpy.random.default_rng(1).integers(0, 256, (720, 1280, 3), numpy.uint8)

    def step() -> Any:
        grey = cv2.cvtColor(cv2.UMat(frame), cv2.COLOR_BGR2GRAY)
        return cv2.resize(cv2.Sobel(cv2.GaussianBlur(grey, (5, 5), 0), cv2.CV_8U, 1, 0), (640, 360)).get()
    return step


def tinygrad() -> Step:
    from tinygrad import Tensor, TinyJit
    weights = [Tensor.rand(64, 64).realize() for _ in range(8)]
    batch = Tensor.rand(16, 64).realize()

    def infer(values: Any) -> Any:
        for layer in weights:
            values = (values @ layer / 32).relu()
        return values.sum().realize()

    compiled = TinyJit(infer)
    return lambda: compiled(batch).item()


def openmm() -> Step:
    import openmm
    system, springs = openmm.System(), openmm.HarmonicBondForce()
    for atom in range(500):
        system.addParticle(12)
        springs.addBond(atom, (atom + 1) % 500, 0.15, 100)
    system.addForce(springs)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.001)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("OpenCL"))
    context.setPositions([(0.15 * min(atom, 500 - atom), 0.1 * (atom > 250), 0) for atom in range(500)])
    return lambda: (integrator.step(100), context.getState(getEnergy=True))


def dpctl() -> Step:
    from dpctl import tensor
    start = tensor.ones(1000, dtype="f4", device="opencl:cpu")

    def step() -> float:
        values = start
        for _ in range(10):
            values = values * 0.5 + start
        return float(tensor.sum(values))
    return step


def main() -> None:
    step = {each.__name__: each for each in (opencv, tinygrad, openmm, dpctl)}[sys.argv[1]]()
    for _ in range(5):
        step()
    times = []
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        before = time.perf_counter()
        step()
        times.append(time.perf_counter() - before)
    print(statistics.median(times) * 1e6)


if __name__ == "__main__":
    main()
