"""The layers, the link and the answers, as `_fitted.answers` gives them."""

import numpy as np
import onnx

from .._fitted.answers import LARGEST_LOG
from .._fitted.ensemble import Ensemble
from .._fitted.predictor import Predictor
from .._fitted.state import Fitted
from .._inputs.arrays import Array
from .._inputs.targets import Coding, plain_labels
from .graph import Graph
from .terms import Terms, input_names, takes_float64

_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid"}


def to_onnx(fitted: Fitted, name: str) -> onnx.ModelProto:
    predictor, coding = fitted.predictor, fitted.coding
    architecture = predictor.architecture
    wide = takes_float64(fitted) or architecture.float64 or architecture.float64_outputs
    graph = Graph(np.float64 if wide else np.float32, input_names(fitted))
    terms = Terms(graph, fitted)
    offsets = _read_offsets(graph, fitted) if fitted.needs_offset else None

    answers = []
    for member in predictor.members if isinstance(predictor, Ensemble) else [predictor]:
        outputs = _outputs(graph, terms, member)
        if offsets:
            outputs = graph("Add", outputs, offsets)
        answers.append(_through_link(graph, outputs, fitted))
    answer = graph.total(answers)
    if len(answers) > 1:
        answer = graph("Div", answer, graph.reals(len(answers)))

    if coding.classes is None:
        shape = [] if coding.form == "vector" else [coding.width]
        prediction = answer if shape else graph("Squeeze", answer, np.array([1]))
        graph.output("prediction", prediction, graph.real, shape, "As predict gives it.")
        return graph.model(name)
    _add_label(graph, answer, coding)
    kind = "probabilities" if architecture.criterion.is_cross_entropy else "scores"
    graph.output(kind, answer, graph.real, [coding.width], "A column for each of classes_.")
    return graph.model(name)


def _read_offsets(graph: Graph, fitted: Fitted) -> str:
    """In the shapes that `read_offsets` takes."""
    outputs, name = fitted.predictor.architecture.widths[-1], graph.unused("offset")
    exclusive = fitted.coding.form in ("labels", "one_hot")
    if exclusive and outputs == 2:
        lead = graph.input(name, graph.real, [1], "Added to the second class's output.")
        return graph("Mul", lead, graph.reals([0, 1]))
    width = outputs if exclusive or outputs == 1 else None
    return graph.input(name, graph.real, [width], "Added to the outputs.")


def _outputs(graph: Graph, terms: Terms, predictor: Predictor) -> str:
    (weights, intercepts), *later = predictor.layers()
    outputs = terms.times(weights, np.zeros(weights.shape[1]) if intercepts is None else intercepts)
    for weights, intercepts in later:
        units = graph(_ACTIVATIONS[predictor.architecture.activation], outputs)
        outputs = graph("MatMul", units, graph.reals(weights))
        if intercepts is not None:
            outputs = graph("Add", outputs, graph.reals(intercepts))
    return outputs


def _through_link(graph: Graph, outputs: str, fitted: Fitted) -> str:
    link = fitted.predictor.architecture.criterion.link
    if link == "identity":
        return outputs
    if link == "log":
        return graph("Exp", graph("Min", outputs, graph.reals(LARGEST_LOG[graph.real.itemsize])))
    if link == "softmax":
        return graph("Softmax", outputs, axis=1)
    if fitted.coding.form != "multilabel":
        return graph("Softmax", graph("Mul", outputs, graph.reals([0, 1])), axis=1)
    # Runtimes' own Sigmoid is a polynomial, which gives a small probability no correct digit.
    one = graph.reals(1)
    return graph("Div", one, graph("Add", graph("Exp", graph("Neg", outputs)), one))


def _add_label(graph: Graph, scores: str, coding: Coding) -> None:
    doc = "As predict gives it."
    if coding.form == "multilabel":
        flags = graph("Greater", scores, graph.reals(0.5))
    else:
        best = graph("ArgMax", scores, axis=1, keepdims=int(coding.form == "one_hot"))
        if coding.form == "labels":
            assert coding.classes is not None
            labels = _as_tensor(coding.classes)
            return graph.output("label", graph("Gather", labels, best), labels.dtype, [], doc)
        flags = graph("Equal", best, np.arange(coding.width))
    dtype = _as_tensor(np.zeros(1, coding.dtype)).dtype
    graph.output("label", graph.cast(flags, dtype), dtype, [coding.width], doc)


def _as_tensor(labels: Array) -> Array:
    """Numbers and booleans stay as they are, and anything else becomes its text."""
    labels = plain_labels(labels)
    if labels.dtype.kind in "biuf" and labels.itemsize <= 8:
        return labels
    texts = (x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in labels)
    return np.array(list(map(str, texts)), object)
