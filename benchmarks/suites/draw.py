"""Seeded random shapes, worst ratio first; a name is the draw's number and what was drawn."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice

from benchmarks import operations, problems
from benchmarks.contest import Case, Claim, Contest
from benchmarks.operations import Form
from benchmarks.options import Options
from benchmarks.problems import Shape

MOST_BYTES = 1e9
MOST_ROWS, MOST_COLUMNS, MOST_CLASSES = 10**7, 10**5, 10**4

# What a slow peer gets through in a second: enough to keep a draw near the cap on work. They are
# constants, not measurements, so that a seed draws the same shapes on every machine.
MULTIPLY_ADDS, VALUES, STEPS = 3e10, 2e8, 3e3

Draw = tuple[str, Callable[[], Contest]]


def log_uniform(rng: random.Random, most: int, least: int = 1) -> int:
    return min(most, int(math.exp(rng.uniform(math.log(least), math.log(most + 1)))))


def fits_the_cap(seconds: float, options: Options) -> bool:
    """Whether a slow peer's time is under the cap, and so near it that the job may count."""
    return min(options.work / 5, 0.1) < seconds < options.work


def draw_shape(
    rng: random.Random, options: Options, models: list[str], seconds: Callable[[Shape], float]
) -> Shape:
    """The kind of problem is settled first, so that the cap on work does not favour cheap kinds."""
    model = rng.choice(models)
    layouts = ["C"] if options.on_gpu else ["C", "C", "Fortran", "frame", "sparse", "tensor"]
    layout = rng.choice(layouts)
    dtypes = ["float32", "float32", "float64"]
    dtypes += [] if layout == "sparse" else ["uint8", "float16"]
    dtype = rng.choice(dtypes + ["bfloat16"] * (layout == "tensor"))
    while True:
        rows, columns = log_uniform(rng, MOST_ROWS), log_uniform(rng, MOST_COLUMNS)
        classes = {"Logistic": 2, "Softmax": log_uniform(rng, MOST_CLASSES, 3)}
        classes["MLPClassifier"] = log_uniform(rng, MOST_CLASSES, 2)
        outputs = classes.get(model, rng.choice([1, log_uniform(rng, MOST_CLASSES)]))
        depth = rng.randint(1, 2) if model.startswith("MLP") else 0
        hidden = tuple(log_uniform(rng, 1024, 4) for _ in range(depth))
        shape = Shape(model, rows, columns, outputs, hidden, log_uniform(rng, rows), dtype, layout)
        has_every_class = model not in classes or outputs <= rows
        if has_every_class and shape.bytes < MOST_BYTES and fits_the_cap(seconds(shape), options):
            return shape


def pass_seconds(shape: Shape) -> float:
    products = shape.rows * shape.products / MULTIPLY_ADDS
    return products + (shape.rows * shape.values + shape.parameters) / VALUES


def draw_descent(rng: random.Random, options: Options) -> Draw:
    def seconds(shape: Shape) -> float:
        steps = math.ceil(shape.rows / shape.batch)
        step = 1 / STEPS + shape.parameters / VALUES
        return problems.EPOCHS * (2 * pass_seconds(shape) + steps * step)

    solver, shuffle = rng.choice(["SGD", "momentum", "Adam"]), rng.random() < 0.5
    shape = draw_shape(rng, options, problems.MODELS, seconds)
    name = f"{shape} {solver} batch {shape.batch}{' shuffled' * shuffle}"
    return name, partial(problems.descent, shape, solver, shuffle, options)


def draw_lbfgs(rng: random.Random, options: Options) -> Draw:
    def seconds(shape: Shape) -> float:
        return 15 * (2 * pass_seconds(shape) + 20 * shape.parameters / VALUES)

    shape = draw_shape(rng, options, ["Logistic", "Softmax"], seconds)
    return f"{shape} LBFGS", partial(problems.lbfgs, shape, options)


def draw_exact(rng: random.Random, options: Options) -> Draw:
    def seconds(shape: Shape) -> float:
        if shape.columns > 4096:
            return math.inf
        normal_equations = (shape.rows + shape.columns) * shape.columns**2 / MULTIPLY_ADDS
        return 3 * (pass_seconds(shape) + normal_equations)

    shape = draw_shape(rng, options, ["Linear"], seconds)
    shape = replace(shape, layout="C") if shape.layout == "sparse" else shape
    return f"{shape} Exact", partial(problems.exact, shape, options)


def draw_predict(rng: random.Random, options: Options) -> Draw:
    shape = draw_shape(rng, options, problems.MODELS, pass_seconds)
    return f"{shape} predict", partial(problems.predict, shape, options)


# Each operation's contest, and how many sizes it takes.
OPERATIONS = {
    "matmul": (operations.matmul, 3),
    "linear": (operations.linear, 3),
    "softmax_cross_entropy": (operations.cross_entropy, 2),
    "linear_cross_entropy": (operations.linear_cross_entropy, 3),
    "sgd_update": (partial(operations.update, "sgd"), 1),
    "adam_update": (partial(operations.update, "adam"), 1),
    "torch.cross_entropy": (partial(operations.autograd, "cross_entropy"), 2),
    "torch.linear_cross_entropy": (partial(operations.autograd, "linear_cross_entropy"), 3),
    **{name: (partial(operations.activation, name), 2) for name in operations.ACTIVATIONS},
    **{name: (partial(operations.pointwise_loss, name), 2) for name in operations.POINTWISE_LOSSES},
}


def draw_operation(rng: random.Random, options: Options) -> Draw:
    name = rng.choice(list(OPERATIONS))
    build, dimensions = OPERATIONS[name]
    dtype = rng.choice(["float32", "float32", "float64"] + ["bfloat16"] * (dimensions < 3))
    tensors = rng.random() < 0.3 or dtype == "bfloat16" or name.startswith("torch")
    fortran = rng.random() < 0.25 and dimensions > 1
    limits = (
        [MOST_ROWS, MOST_COLUMNS, MOST_CLASSES] if dimensions == 3 else [MOST_ROWS, MOST_CLASSES]
    )
    while True:
        sizes = [log_uniform(rng, most) for most in limits[:dimensions]]
        whole = math.prod(sizes)
        values = sum(whole // size for size in sizes) if dimensions == 3 else whole
        seconds = 3 * (whole / MULTIPLY_ADDS + values / VALUES)
        if 8 * values < MOST_BYTES and fits_the_cap(seconds, options):
            break
    label = f"{name} {'x'.join(map(str, sizes))} {dtype}{' Fortran' * fortran}{' tensor' * tensors}"
    return label, partial(build, Form(options, dtype, fortran, tensors), *sizes)


KINDS = [
    *[("training", draw_descent)] * 4,
    ("training", draw_lbfgs),
    ("training", draw_exact),
    ("prediction", draw_predict),
    *[("operations", draw_operation)] * 3,
]


def no_slower(build: Callable[[], Contest]) -> Contest:
    return replace(build(), claims=[Claim(1)])


def draws(options: Options) -> Iterator[Case]:
    """Draws that need what is not installed are passed over, and the rest keep their numbers."""
    needs = {"tensor": "torch", "frame": "pandas", "LBFGS": "sklearn"}
    for number in count():
        group, draw = KINDS[number % len(KINDS)]
        if options.on_gpu and draw not in (draw_descent, draw_operation):
            continue  # their peers have no GPU form
        name, build = draw(random.Random(f"{options.seed} {number}"), options)
        if all(options.has(needs[word]) for word in name.split() if word in needs):
            yield Case(f"{number:03} {name}", partial(no_slower, build), group)


def cases(options: Options) -> list[Case]:
    if options.quick:
        options = replace(options, work=min(options.work, 0.01))
    return list(islice(draws(options), options.cases))
