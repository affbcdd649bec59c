"""Autograd and a fused optimiser on tensors in place; on a GPU, also as one graph of the fit."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch.nn import functional

from benchmarks.descent import Layers, Problem
from benchmarks.options import Options

LOSSES = {
    "softmax": functional.cross_entropy,
    "sigmoid": functional.binary_cross_entropy_with_logits,
    "regression": functional.mse_loss,
    "one_hot": functional.mse_loss,
}


def torch_loop(
    problem: Problem, options: Options, graph: bool = False, autocast: bool = False
) -> Callable[[], Layers]:
    descent, loss = problem.descent, LOSSES[problem.descent.task]
    resident = options.tensor(problem.rows()) if problem.is_packed or options.on_gpu else None
    targets = options.tensor(problem.targets)
    orders = None if problem.orders is None else options.tensor(problem.orders)
    initial = [options.tensor(part.T.copy()) for layer in problem.initial for part in layer]
    parameters = [part.clone().requires_grad_() for part in initial]
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    if descent.adam:
        optimizer = torch.optim.Adam(parameters, descent.lr, fused=True, capturable=graph)
    else:
        optimizer = torch.optim.SGD(parameters, descent.lr, descent.momentum, fused=True)

    def step(z: torch.Tensor, wanted: torch.Tensor) -> None:
        with torch.autocast(options.device, torch.bfloat16) if autocast else nullcontext():
            for depth, layer in enumerate(layers):
                z = functional.linear(z.relu_() if depth else z, *layer)
            value = loss(z, wanted)
        value.backward()
        optimizer.step()
        for parameter in parameters:
            parameter.grad = None

    def train() -> None:
        X = options.tensor(problem.rows()) if resident is None else resident
        with torch.no_grad():
            for parameter, start in zip(parameters, initial, strict=True):
                parameter.copy_(start)
                for state in optimizer.state[parameter].values():
                    state.zero_()
        torch.set_float32_matmul_precision("high" if descent.precision == "tf32" else "highest")
        for epoch in range(descent.epochs):
            if orders is None:
                for batch in zip(X.split(descent.batch), targets.split(descent.batch), strict=True):
                    step(*batch)
            else:
                for rows in orders[epoch].split(descent.batch):
                    step(X.index_select(0, rows), targets.index_select(0, rows))
        torch.set_float32_matmul_precision("highest")

    run = capture(train) if graph else train

    def fit() -> Layers:
        run()
        return [(w.detach().cpu().numpy().T, b.detach().cpu().numpy()) for w, b in layers]

    return fit


def capture(work: Callable[[], None]) -> Callable[[], None]:
    """Capture needs an earlier run on a side stream, which also creates the optimiser's state."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    # A graph holds addresses only: the tensors live as long as `work` does.
    return lambda keep_alive=work: graph.replay()
