import copy
import functools
import inspect

import numpy as np
import pytest

import fastlin as fl

torch = pytest.importorskip("torch")
ft = pytest.importorskip("fastlin.torch")
F = torch.nn.functional

pytestmark = pytest.mark.no_stand_in

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, its threads spin through their time slices
    yield
    torch.set_num_threads(threads)


def assert_close(actual, expected, dtype, terms=0.0):
    """`expected` is in float64. `terms` is the size of any rounded terms that add up to it."""
    assert actual.dtype == dtype
    rounding = max(2 * torch.finfo(dtype).eps, 1e-14 if dtype == torch.float64 else 1e-5)
    largest = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.double(), expected, rtol=0, atol=rounding * max(largest, terms, 1e-3)
    )


def draw_problem(rng, shape, dtype, device):
    """A target and options for logits of this shape."""
    axis = min(len(shape) - 1, 1)
    classes = shape[axis]
    options = {"reduction": str(rng.choice(["mean", "sum", "none"]))}
    if rng.random() < 0.3:
        target = torch.randn(shape).softmax(axis).to(dtype)
    else:
        target = torch.randint(classes, shape[:axis] + shape[axis + 1 :])
        if target.numel() > 1 and rng.random() < 0.5:
            target.view(-1)[0] = options["ignore_index"] = int(rng.choice([-1, classes]))
    if rng.random() < 0.5:
        options["weight"] = (0.5 + torch.rand(classes)).to(device, dtype)
    if rng.random() < 0.5:
        options["label_smoothing"] = 0.2
    return target.to(device), options


def sizes_of_terms(layer, target, options, upstream):
    """For the loss and each gradient of a layer whose logits and their slopes are rounded."""
    x, weight = layer[0].detach().reshape(-1, layer[0].shape[-1]), layer[1].detach()
    logits = F.linear(*layer).detach()

    def slopes_at(z):
        z = z.clone().requires_grad_()
        F.cross_entropy(z, target, **options).backward(upstream)
        return z.grad.reshape(len(x), -1)

    # A slope is itself a difference: the row's weight times a probability, less a target.
    first_class = 100.0 * (torch.arange(len(weight), device=x.device) == 0)
    row_weights = (slopes_at(logits + first_class) - slopes_at(logits - first_class))[:, :1]
    slopes = 2 * row_weights * logits.softmax(-1) - slopes_at(logits)
    rows = len(x) if options["reduction"] == "sum" else 1
    sums = [rows * logits.abs(), slopes @ weight.abs(), slopes.T @ x.abs(), slopes.sum(0)]
    return [total.max().item() for total in sums]


def check_against_stock(rng, ours, stock, inputs, target, options, rounds_logits=False):
    def widened(value):
        is_float = torch.is_tensor(value) and value.is_floating_point()
        return value.detach().double().requires_grad_(value.requires_grad) if is_float else value

    dtype, wide_inputs = inputs[0].dtype, [widened(x) for x in inputs]
    loss = ours(*inputs, target, **options)
    wide_target, wide_options = widened(target), {k: widened(v) for k, v in options.items()}
    expected = stock(*wide_inputs, wide_target, **wide_options)
    with torch.no_grad():
        assert torch.equal(ours(*inputs, target, **options), loss)
    upstream = torch.ones_like(loss) if rng.random() < 0.5 else torch.rand_like(loss)
    loss.backward(upstream)
    expected.backward(upstream.double())
    terms = [0.0] * 4
    if rounds_logits:
        terms = sizes_of_terms(wide_inputs, wide_target, wide_options, upstream.double())
    assert_close(loss.detach(), expected.detach(), dtype, terms[0])
    for x, wide, size in zip(inputs, wide_inputs, terms[1:], strict=False):
        if x.requires_grad:
            assert_close(x.grad, wide.grad, dtype, size)


@pytest.mark.parametrize("dtype", FLOATS)
def test_cross_entropy_matches_stock(device, dtype):
    rng = np.random.default_rng(0)
    for _ in range(50):
        shape = tuple(rng.choice([2, 3, 10, 33, 70], 2).tolist())
        shape = [shape, shape, shape[:1], (*shape, 2, 3)][rng.integers(4)]
        logits = torch.randn(shape).to(device, dtype).requires_grad_()
        problem = draw_problem(rng, shape, dtype, device)
        check_against_stock(rng, ft.cross_entropy, F.cross_entropy, [logits], *problem)


def with_bias(function):
    return lambda x, w, b, target, **options: function(x, w, target, linear_bias=b, **options)


def unfused(x, w, target, linear_bias=None, **options):
    return F.cross_entropy(F.linear(x, w, linear_bias), target, **options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_cross_entropy_matches_stock(device, dtype, monkeypatch):
    monkeypatch.setattr("fastlin.torch._losses._FEW_LOGITS", 25)
    rng = np.random.default_rng(1)
    for trial in range(30):
        rows, inputs, classes = rng.choice([2, 3, 10, 70], 3).tolist() if trial else (530, 4, 4100)
        batch = () if trial % 10 == 9 else (rows,)
        shapes = [(*batch, inputs), (classes, inputs), (classes,)][: rng.integers(2, 4)]
        layer = [(0.4 * torch.randn(shape)).to(device, dtype) for shape in shapes]
        for index in rng.choice(len(layer), 3):
            layer[index].requires_grad_()
        functions = [ft.linear_cross_entropy, unfused]
        if len(layer) == 3:
            functions = map(with_bias, functions)
        problem = draw_problem(rng, (*batch, classes), dtype, device)
        # On a GPU, PyTorch's products give 16-bit layers 16-bit logits.
        rounds_logits = device == "cuda" and dtype.itemsize == 2
        check_against_stock(rng, *functions, layer, *problem, rounds_logits)


def test_linear_cross_entropy_over_pytorchs_products(device, monkeypatch):
    from fastlin.torch import _kernels, _losses

    in_bands = functools.partial(_kernels.with_pytorch_products, most_logits=40)
    monkeypatch.setattr(_kernels, "_run", in_bands)
    monkeypatch.setattr(_losses, "_FEW_LOGITS", 0)
    rng = np.random.default_rng(3)
    for _ in range(30):
        layer = [torch.randn(shape, device=device) for shape in [(11, 3), (9, 3), (9,)]]
        for index in rng.choice(3, 3):
            layer[index].requires_grad_()
        functions = map(with_bias, [ft.linear_cross_entropy, unfused])
        problem = draw_problem(rng, (11, 9), torch.float32, device)
        check_against_stock(rng, *functions, layer, *problem)


@pytest.mark.parametrize("dtype", FLOATS)
def test_binary_cross_entropy_matches_stock(device, dtype, monkeypatch):
    monkeypatch.setattr("fastlin.torch._binary._FEWEST_WEIGHTED", 0)
    rng = np.random.default_rng(4)
    functions = ft.binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits
    for trial in range(80):
        shape = tuple(rng.choice([1, 3, 10, 33], trial % 4).tolist())
        logits, target = torch.randn(shape), torch.rand(shape)
        if rng.random() < 0.5:
            target = target.round()
        if len(shape) > 1 and rng.random() < 0.3:
            logits, target = logits.mT.contiguous().mT, target.mT.contiguous().mT
        options = {"reduction": str(rng.choice(["mean", "sum", "none"]))}
        for name in ("weight", "pos_weight"):
            if rng.random() < 0.5:
                values = torch.tensor(rng.choice([0, 0.01, 0.3, 4], shape[rng.integers(3) :]))
                options[name] = values.to(device, dtype)
        logits = logits.to(device, dtype).requires_grad_()
        check_against_stock(rng, *functions, [logits], target.to(device, dtype), options)


def test_binary_cross_entropy_with_masked_labels_of_minus_one():
    logits, target = torch.randn(256, 64) * 3, torch.randint(-1, 2, (256, 64)).float()
    settings = {"weight": (target >= 0).float(), "pos_weight": torch.tensor(2.0)}
    ours, stock = ft.BCEWithLogitsLoss(**settings), torch.nn.BCEWithLogitsLoss(**settings)
    torch.testing.assert_close(ours(logits, target), stock(logits, target))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_binary_cross_entropy_serves_the_rare_calls_too(monkeypatch):
    monkeypatch.setattr("fastlin.torch._binary._FEWEST_WEIGHTED", 0)
    logits, target = torch.randn(5, 3), torch.rand(5, 3)
    settings = {"weight": torch.rand(5, 1), "pos_weight": torch.rand(3)}
    ours, stock = ft.BCEWithLogitsLoss(**settings), torch.nn.BCEWithLogitsLoss(**settings)
    for use in (
        lambda loss: loss(logits, target.double()),
        lambda loss: torch.autocast("cpu")(loss)(logits.bfloat16(), target),
        lambda loss: torch.func.grad(loss)(logits, target),
        lambda loss: torch.autograd.grad(loss(logits, t := target.clone().requires_grad_()), t),
        lambda loss: torch.compile(loss, backend="aot_eager", fullgraph=True)(logits, target),
    ):
        torch.testing.assert_close(use(ours), use(stock))
    with pytest.raises(ValueError, match="Target size"):
        ours(logits, target[:, 0])
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(ours(logits.requires_grad_(), target), logits, create_graph=True)


@pytest.mark.parametrize(
    "name", ["cross_entropy", "linear_cross_entropy", "binary_cross_entropy_with_logits"]
)
def test_signatures_are_pytorchs(name):
    if not hasattr(F, name):
        pytest.skip(f"this PyTorch has no {name}")
    ours, stock = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(ft, name), getattr(F, name))
    )
    assert ours == stock


def test_each_row_takes_its_own_upstream_gradient(device):
    logits = torch.zeros(3, 2, device=device, requires_grad=True)
    losses = ft.CrossEntropyLoss(reduction="none")(logits, torch.tensor([0, 0, 1], device=device))
    losses.backward(torch.tensor([0.0, 1.0, 2.0], device=device))
    assert logits.grad.tolist() == [[0, 0], [-0.5, 0.5], [1, -1]]


@pytest.mark.parametrize("fused", [False, True])
def test_a_retained_graph_gives_the_same_gradient_again(device, fused):
    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in [(4, 3), (5, 3)])
    labels = torch.arange(4, device=device)
    loss = ft.linear_cross_entropy(x, w, labels) if fused else ft.cross_entropy(x, labels % 3)
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    (2 * loss).backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close(x.grad, 4 * once)


def test_what_cannot_be_differentiated_is_an_error():
    logits, labels = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 1, 2, 0])
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(ft.cross_entropy(logits, labels), logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="no gradient"):
        ft.cross_entropy(logits.detach(), logits.softmax(1))
    with (
        pytest.raises(NotImplementedError, match="forward-mode"),
        torch.autograd.forward_ad.dual_level(),
    ):
        ft.cross_entropy(logits.detach(), labels)
    with pytest.raises(RuntimeError, match=r"functorch|autograd\.Function"):
        torch.func.grad(ft.cross_entropy)(logits.detach(), labels)
    with pytest.raises(NotImplementedError, match="size_average"):
        ft.cross_entropy(logits, labels, size_average=False)
    with pytest.raises(NotImplementedError, match="options"):
        ft.linear_cross_entropy(logits, logits, labels, options=object())
    with pytest.raises(ValueError, match=r"shape \(4, 2\) or probabilities .* \(2, 4\)"):
        ft.cross_entropy(torch.randn(4, 3, 2), torch.zeros(2, 4, dtype=torch.long))


@pytest.mark.parametrize("fused", [False, True])
def test_float16_autocast_scales_before_rounding(device, fused):
    layer = torch.nn.Linear(8, 2000).to(device)
    x = torch.randn(64, 8, device=device).half().requires_grad_()
    labels = torch.randint(2000, (64,), device=device)
    expected = torch.autograd.grad(F.cross_entropy(layer(x.float()), labels), layer.bias)[0]
    scaler, optimizer = torch.amp.GradScaler(device), ft.SGD(layer.parameters(), lr=0.1)
    with torch.autocast(device, torch.float16):
        if fused:
            loss = ft.linear_cross_entropy(x, layer.weight, labels, linear_bias=layer.bias)
        else:
            loss = ft.cross_entropy(layer(x), labels)
    assert loss.dtype == torch.float32
    before = layer.bias.detach().clone()
    scaler.scale(loss / 256).backward()  # unscaled, most of this gradient would round to 0
    scaler.step(optimizer)
    others = expected > 0
    torch.testing.assert_close(
        256 * layer.bias.grad[others], expected[others], rtol=0.01, atol=2e-6
    )
    torch.testing.assert_close(layer.bias.detach(), before - 0.1 * layer.bias.grad)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_inside_a_compiled_model(device):
    def objective(losses, x, w, labels):
        each = losses.cross_entropy(x @ w.T, labels, reduction="none", label_smoothing=0.1)
        return each.square().sum() + 3 * losses.linear_cross_entropy(x.tanh(), w, labels)

    class Stock:
        cross_entropy, linear_cross_entropy = F.cross_entropy, unfused

    compiled = torch.compile(objective, backend="aot_eager", fullgraph=True, dynamic=True)
    w = torch.randn(7, 4, device=device, requires_grad=True)
    for rows in (5, 6):
        x = torch.randn(rows, 4, device=device, requires_grad=True)
        labels = torch.arange(rows, device=device)
        ours, stock = compiled(ft, x, w, labels), objective(Stock, x, w, labels)
        torch.testing.assert_close(ours, stock)
        torch.testing.assert_close(*(torch.autograd.grad(loss, [x, w]) for loss in (ours, stock)))


def small_network(device):
    layers = [torch.nn.Conv2d(2, 4, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(16, 5)]
    return torch.nn.Sequential(*layers).to(device, memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("SGD", {"maximize": True}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.3, "maximize": True}),
    ],
)
def test_training_follows_the_stock_loss_curve(device, name, settings):
    x, labels = torch.randn(40, 2, 4, 4, device=device), torch.randint(5, (40,), device=device)
    start = small_network(device)

    def train(criterion, first_half, second_half):
        model, curve, state = copy.deepcopy(start), [], None
        for make in (first_half, second_half):
            groups = [
                {"params": model[0].parameters(), "lr": 0.02},
                {"params": model[3].parameters()},
            ]
            optimizer = make(groups, lr=0.1, **settings)
            if state:
                optimizer.load_state_dict(state)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)

            def closure():
                model.zero_grad()
                loss = criterion(model(x), labels)
                loss.backward()
                return loss

            for _ in range(10):
                curve.append(optimizer.step(closure).item())
                scheduler.step()
            state = optimizer.state_dict()
        return curve

    ours, theirs = getattr(ft, name), getattr(torch.optim, name)
    stock = train(torch.nn.CrossEntropyLoss(), theirs, theirs)
    assert abs(stock[-1] - stock[0]) > 0.05
    for halves in [(ours, theirs), (theirs, ours)]:
        assert train(ft.CrossEntropyLoss(), *halves) == pytest.approx(stock, rel=2e-5)


@pytest.mark.parametrize("setting", ["dampening", "differentiable", "fused"])
def test_sgd_refuses_what_it_does_not_do(setting):
    with pytest.raises(NotImplementedError, match=setting):
        ft.SGD([torch.zeros(2, requires_grad=True)], **{setting: True})


@pytest.mark.parametrize("setting", ["amsgrad", "capturable", "differentiable", "fused"])
def test_adamw_refuses_what_it_does_not_do(setting):
    with pytest.raises(NotImplementedError, match=setting):
        ft.AdamW([torch.zeros(2, requires_grad=True)], **{setting: True})


def test_adamw_counts_each_parameters_own_steps(device):
    def train(kind):
        torch.manual_seed(1)
        params = [torch.randn(7, device=device, dtype=dtype) for dtype in FLOATS[:2] * 2]
        optimizer = kind(params, lr=torch.tensor(0.125))
        for step in range(12):
            for period, param in enumerate(params, 1):
                param.grad = None if step % period else torch.randn_like(param)
            optimizer.step()
        return [param.float() for param in params], [s["step"] for s in optimizer.state.values()]

    torch.testing.assert_close(train(ft.AdamW), train(torch.optim.AdamW))


def test_adam_update_follows_adamw(device):
    stock = torch.randn(50, device=device, requires_grad=True)
    ours, mean, square = stock.detach().clone(), torch.zeros_like(stock), torch.zeros_like(stock)
    optimizer = torch.optim.AdamW([stock], lr=0.05, weight_decay=0.1)
    for step in range(1, 20):
        stock.grad = torch.randn_like(stock)
        optimizer.step()
        fl.ops.adam_update(ours, stock.grad, mean, square, step=step, lr=0.05, weight_decay=0.1)
    torch.testing.assert_close(ours, stock.detach())


def test_ops_take_a_tracked_tensor_only_under_no_grad(device):
    param = torch.ones(3, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="x requires gradients"):
        fl.ops.relu(param)
    loss = param.square().sum()
    with torch.no_grad():
        fl.ops.sgd_update(param, torch.ones_like(param), lr=0.5)
    assert param.tolist() == [0.5] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_ops_give_ordinary_tensors(device):
    x = torch.randn(3, 4, device=device)
    with torch.inference_mode():
        assert torch.equal(fl.ops.relu(x, out=x.clone()), x.relu())
    result = fl.ops.relu(x.bfloat16())
    assert (type(result), result.dtype, result.device) == (torch.Tensor, torch.bfloat16, x.device)
    assert torch.equal(copy.deepcopy(result), x.bfloat16().relu())
    assert fl.ops.relu(x[:0]).shape == (0, 4)
    labels = torch.tensor([0, 1, 2], device=device)
    loss, _ = fl.ops.softmax_cross_entropy(x, labels.to(torch.int16))
    torch.testing.assert_close(loss, F.cross_entropy(x, labels))


def test_ops_on_unusual_tensors():
    negated = torch.tensor([1 + 2j, 1 - 3j]).conj().imag
    assert fl.ops.relu(negated).tolist() == [0, 3]
    with pytest.raises(ValueError, match="negated view"):
        fl.ops.relu(torch.ones(2), out=negated)
    with pytest.raises(ValueError, match="overlaps itself"):
        fl.ops.relu(torch.ones(2, 3), out=torch.ones(3).expand(2, 3))
    for tensor in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises((BufferError, RuntimeError, ValueError)):
            fl.ops.relu(tensor)


def test_ops_run_on_the_callers_stream_and_in_its_graph(device):
    if device == "cpu" or not torch.cuda.is_available():
        pytest.skip("needs CUDA streams")
    x, w = torch.randn(700, 8, device=device), torch.randn(50000, 8, device=device)
    labels, graph = torch.arange(700, device=device), torch.cuda.CUDAGraph()
    fl.ops.linear_cross_entropy(x, w, labels, bias=w[:, 0])
    with torch.cuda.graph(graph):
        loss, _, dw, _ = fl.ops.linear_cross_entropy(x, w, labels, bias=w[:, 0])
        fl.ops.sgd_update(w, dw, lr=10.0)
    for _ in range(2):
        expected = unfused(x, w, labels, w[:, 0])
        graph.replay()
        torch.testing.assert_close(loss, expected)
    with pytest.raises(ValueError, match="labels is on the CPU, but logits is on cuda"):
        fl.ops.softmax_cross_entropy(x, labels.cpu())


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SoftmaxRegression", {}),
        ("LinearRegression", {"standardize": False, "fit_intercept": False}),
        ("MLPClassifier", {"hidden_layer_sizes": (6, 5), "dropout": 0.2}),
        ("MLPRegressor", {"hidden_layer_sizes": (6,), "activation": "tanh"}),
    ],
)
def test_to_module_computes_the_models_outputs(name, settings, dtype):
    rng = np.random.default_rng(2)
    offset = 1e5 if dtype != np.uint8 and "standardize" not in settings else 0
    X, y = (offset + rng.uniform(0, 9, (60, 2, 3))).astype(dtype), rng.integers(3, size=60)
    model = getattr(fl, name)(solver=fl.SGD(epochs=3), random_state=0, **settings).fit(X, y)
    generator = torch.get_rng_state()
    outputs = ft.to_module(model)(torch.from_numpy(X))
    assert torch.equal(torch.get_rng_state(), generator)
    expected = getattr(model, "decision_function", model.predict)(X).reshape(60, -1)
    torch.testing.assert_close(outputs.detach(), torch.from_numpy(expected))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_to_module_refuses_channels_in_the_wrong_place():
    images = torch.rand(20, 4, 4, 3)
    module = ft.to_module(fl.SoftmaxRegression().fit(images, np.arange(20) % 3))
    for same in (images.flatten(1), images[:, None]):
        assert torch.equal(module(same), module(images))
    for exported in (torch.export.export(module, (images,)).module(), torch.jit.script(module)):
        assert torch.equal(exported(images), module(images))
    with pytest.raises(ValueError, match=r"\[4, 4, 3\].*\[20, 3, 4, 4\]"):
        module(images.permute(0, 3, 1, 2))


def test_a_sparse_tensor_is_refused_by_name():
    with pytest.raises(TypeError, match="sparse_coo"):
        fl.LinearRegression().fit(torch.eye(3).to_sparse(), [1, 2, 3])
