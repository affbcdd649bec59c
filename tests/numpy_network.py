"""The native Network and Trainer written again in plain float64 NumPy, as the tests' oracle."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit, log_softmax

ACTIVATIONS = {
    "relu": (lambda z: np.maximum(z, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "sigmoid": (expit, lambda y: y * (1 - y)),
}


def loss_and_slope(loss, z, targets, delta):
    """Both for each output."""
    if loss == "softmax":
        log_p = log_softmax(z, axis=1)
        return -targets * log_p, np.exp(log_p) * targets.sum(1, keepdims=True) - targets
    if loss == "sigmoid":
        return np.logaddexp(0, z) - targets * z, expit(z) - targets
    error = z - targets
    if loss == "squared_error":
        return error**2, 2 * error
    if loss == "absolute_error":
        return abs(error), np.sign(error)
    inside = abs(error) <= delta
    losses = np.where(inside, error**2 / 2, delta * (abs(error) - delta / 2))
    return losses, np.clip(error, -delta, delta)


@dataclass
class NumpyNetwork:
    widths: list
    loss: str
    activation: str = "relu"
    bias: bool = True
    loss_parameter: float = 1.0

    @property
    def size(self):
        return sum((i + self.bias) * o for i, o in pairwise(self.widths))

    def blocks(self, flat):
        """Views of each layer's weights, and of its one row or none of intercepts."""
        for inputs, outputs in pairwise(self.widths):
            block, flat = np.split(flat, [(inputs + self.bias) * outputs])
            yield np.split(block.reshape(-1, outputs), [inputs])

    def forward(self, parameters, X):
        values = [X]
        for weights, intercepts in self.blocks(parameters):
            z = values[-1] @ weights + intercepts.sum(0)
            hidden = len(values) < len(self.widths) - 1
            values.append(ACTIVATIONS[self.activation][0](z) if hidden else z)
        return values

    def evaluate(self, parameters, X, targets, row_weights):
        """The weighted sum of the losses, and its gradient."""
        *inputs, outputs = self.forward(parameters, X)
        losses, delta = loss_and_slope(self.loss, outputs, targets, self.loss_parameter)
        delta = delta * row_weights[:, None]
        gradient = np.empty(self.size)
        layers = zip(inputs, self.blocks(parameters), self.blocks(gradient), strict=True)
        for x, (weights, _), (of_weights, of_intercepts) in reversed(list(layers)):
            of_weights[:] = x.T @ delta
            of_intercepts[:] = delta.sum(0)
            delta = delta @ weights.T * ACTIVATIONS[self.activation][1](x)
        return row_weights @ losses.sum(1), gradient

    def descend(self, parameters, batches, *, method, lr, momentum, l2, l1, nesterov):
        """The parameters after a step on each (X, targets, row_weights), and each step's loss."""
        penalized = np.zeros(self.size)
        for weights, _ in self.blocks(penalized):
            weights[:] = 1
        first, second, losses = np.zeros(self.size), np.zeros(self.size), []
        for step, batch in enumerate(batches, 1):
            loss, gradient = self.evaluate(parameters, *batch)
            losses.append(loss / len(batch[0]))
            gradient = gradient / len(batch[0]) + l2 * penalized * parameters
            if method == "adam":
                first = 0.9 * first + 0.1 * gradient
                second = 0.999 * second + 0.001 * gradient**2
                gain = 1 / (np.sqrt(second / (1 - 0.999**step)) + 1e-3)
                direction = first / (1 - 0.9**step) * gain
            else:
                first = momentum * first + gradient
                direction = gradient + momentum * first if nesterov else first
                gain = 1 / (1 - momentum)
            parameters = parameters - lr * direction
            shrunk = np.maximum(abs(parameters) - lr * l1 * gain * penalized, 0)
            parameters = np.sign(parameters) * shrunk
        return parameters, np.array(losses)
