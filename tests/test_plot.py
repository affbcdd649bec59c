import numpy as np
import pytest

import fastlin as fl

plt = pytest.importorskip("matplotlib.pyplot")

rng = np.random.default_rng(0)
IMAGES = rng.integers(256, size=(30, 6, 6), dtype=np.uint8)
LABELS = np.arange(30) % 3
HOURS, PASSED = np.arange(1.0, 7.0)[:, np.newaxis], np.array([0, 0, 1, 0, 1, 1])


@pytest.fixture(autouse=True)
def no_windows(monkeypatch):
    plt.switch_backend("Agg")
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("fl.plot must not call show"))
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    solver = fl.SGD(lr=0.1, batch_size=10, epochs=4)
    model = fl.SoftmaxRegression(solver=solver, random_state=0)
    return model.fit(IMAGES, LABELS, validation_data=(IMAGES[:9], LABELS[:9]))


def lines(figure):
    return {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}


def titles(figure):
    return [ax.get_title() for ax in figure.axes]


def shown(figure):
    return np.array([ax.images[0].get_array() for ax in figure.axes])


def test_history_draws_the_models_curves(model):
    drawn = lines(fl.plot.history(model))
    for label, name in (("training", "loss"), ("validation", "val_loss"), ("batches", "step_loss")):
        np.testing.assert_allclose(drawn[label][:, 1], model.history_[name])
        assert drawn[label][-1, 0] == 4


def test_history_averages_a_long_run_of_batches():
    solver = fl.SGD(lr=0.01, batch_size=1, epochs=1000)
    model = fl.LogisticRegression(solver=solver).fit(HOURS, PASSED)
    expected = model.history_["step_loss"].reshape(-1, 3).mean(axis=1)
    np.testing.assert_allclose(lines(fl.plot.history(model))["batches"][:, 1], expected)


@pytest.mark.parametrize("kind", ["LinearRegression", "LogisticRegression"])
def test_history_of_a_full_batch_solver(kind):
    figure = fl.plot.history(getattr(fl, kind)().fit(HOURS, PASSED))
    assert list(lines(figure)) == ["training"]
    assert figure.axes[0].get_xlabel() == "iteration"


def test_samples_marks_the_wrong_predictions():
    figure = fl.plot.samples(IMAGES[:3], [0, 1, 4], [0, 4, 4], class_names=list("abcde"))
    assert titles(figure) == ["a", "e, not b", "e"]
    first, wrong, last = (ax.title.get_color() for ax in figure.axes)
    assert first == last != wrong
    np.testing.assert_array_equal(shown(figure), IMAGES[:3])


@pytest.mark.parametrize(
    ("y", "class_names"),
    [
        (["cat", "dog"], None),
        ([3, 7], ["cat", "dog"]),
        ([7, 3], {3: "dog", 7: "cat"}),
        ([[1, 0], [0, 1]], np.array(["cat", "dog"])),
    ],
)
def test_samples_names_any_labels(y, class_names):
    assert titles(fl.plot.samples(IMAGES[:2], y, class_names=class_names)) == ["cat", "dog"]


def test_samples_takes_every_image_layout():
    for grey in (IMAGES.reshape(30, 36), IMAGES[:, np.newaxis], IMAGES[..., np.newaxis]):
        np.testing.assert_array_equal(shown(fl.plot.samples(grey, LABELS, limit=2)), IMAGES[:2])
    colour = IMAGES.reshape(10, 3, 6, 6)[:2]
    for X in (colour, colour / 255, (colour - 100.0) / 50):
        np.testing.assert_array_equal(shown(fl.plot.samples(X, [0, 1])), np.moveaxis(colour, 1, 3))


def test_weights_share_one_scale_centred_on_zero(model):
    figure = fl.plot.weights(model, (6, 6), class_names=["a", "b", "c"])
    assert titles(figure) == ["a", "b", "c"]
    drawn = shown(figure).reshape(3, 36) - 0.5
    np.testing.assert_array_equal(np.sign(drawn), np.sign(model.coef_))
    assert np.corrcoef(drawn.ravel(), model.coef_.ravel())[0, 1] > 0.99


def test_weights_of_the_other_models():
    binary = fl.LogisticRegression().fit(IMAGES, np.where(LABELS, "yes", "no"))
    assert titles(fl.plot.weights(binary, (6, 6))) == ["yes vs no"]
    regression = fl.LinearRegression(l2=1).fit(IMAGES, LABELS)
    assert shown(fl.plot.weights(regression, (2, 6, 3))).shape == (1, 2, 6, 3)
    network = fl.MLPClassifier(hidden_layer_sizes=(2,), solver=fl.SGD(epochs=1)).fit(IMAGES, LABELS)
    drawn = shown(fl.plot.weights(network, (6, 6))).reshape(2, 36)
    np.testing.assert_array_equal(drawn > 0.5, network.coefs_[0].T > 0)


@pytest.mark.parametrize("kind", ["numpy", "pandas", "polars"])
def test_the_probability_curve_is_the_models_sigmoid(kind):
    X = HOURS if kind == "numpy" else pytest.importorskip(kind).DataFrame({"hours": HOURS[:, 0]})
    model = fl.LogisticRegression().fit(X, PASSED)
    (ax,) = fl.plot.probability_curve(model, X, PASSED, class_names=["fail", "pass"]).axes
    x, probability = ax.lines[-1].get_data()
    expected = 1 / (1 + np.exp(-model.coef_[0, 0] * x - model.intercept_[0]))
    np.testing.assert_allclose(probability, expected)
    assert ax.collections[1].get_offsets().tolist() == [[3, 1], [5, 1], [6, 1]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x" if kind == "numpy" else "hours", "P(pass)")


def test_with_more_features_the_curve_runs_along_the_log_odds():
    model = fl.LogisticRegression().fit(IMAGES, LABELS > 0)
    (ax,) = fl.plot.probability_curve(model, IMAGES, LABELS > 0).axes
    expected = model.decision_function(IMAGES)[LABELS == 0]
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], expected)


def test_each_picture_draws_on_the_callers_axes(model):
    figure, axes = plt.subplots(2, 3)
    binary = fl.LogisticRegression().fit(HOURS, PASSED)
    assert fl.plot.history(model, ax=axes[0, 0]) is figure
    assert fl.plot.samples(IMAGES, LABELS, limit=5, ax=axes[0, 1]) is figure
    assert fl.plot.probability_curve(binary, HOURS, PASSED, ax=axes[0, 2]) is figure
    assert fl.plot.weights(model, (6, 6), ax=axes[1]) is figure
    figure.canvas.draw()
    assert plt.get_fignums() == [figure.number]
    assert len(axes[0, 1].child_axes) == 5
    assert [ax.get_title() for ax in axes[1]] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda _: fl.plot.samples(IMAGES, LABELS, LABELS[:5]), r"\[30, 30, 5\]"),
        (lambda _: fl.plot.samples(IMAGES, LABELS, LABELS.astype(str)), "predicted holds"),
        (lambda _: fl.plot.samples(IMAGES[:, 0], LABELS), r"shape \(6,\)"),
        (lambda _: fl.plot.samples(IMAGES[:0], LABELS[:0]), "no images"),
        (lambda _: fl.plot.samples(IMAGES, LABELS, class_names=["a", "b"]), r"labels \[2\]"),
        (lambda model: fl.plot.weights(model, (28, 28)), "36 features"),
        (lambda model: fl.plot.probability_curve(model, IMAGES, LABELS), "two classes"),
    ],
)
def test_bad_input_names_its_cause_and_opens_no_figure(model, draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw(model)
    assert not plt.get_fignums()


@pytest.mark.parametrize("bins", [None, 1, 5])
def test_effects_are_the_predictions_about_their_mean(bins):
    from tables.people import people

    X, y = people()
    model = fl.LinearRegression(bins=bins).fit(X, y)
    figure = fl.plot.effects(model)
    figure.canvas.draw()
    assert titles(figure) == list(X.columns[np.argsort(-model.feature_importances_)])
    panels = dict(zip(titles(figure), figure.axes, strict=True))

    def effect(name, values):
        first, rest = (X.iloc[[0] * len(v)].assign(**{name: v}) for v in (values, X[name].array))
        return model.predict(first) - model.predict(rest).mean()

    curve, gap = panels["pay"].lines
    np.testing.assert_allclose(curve.get_ydata(), effect("pay", curve.get_xdata()), atol=1e-9)
    np.testing.assert_allclose(gap.get_ydata(), effect("pay", [np.nan] * 2), atol=1e-9)
    assert tuple(panels["since"].lines[0].get_xdata()[[0, -1]]) == (X.since.min(), X.since.max())
    levels = [label.get_text() for label in panels["job"].get_yticklabels()]
    assert levels == ["$5 & <b>", "cook", "nurse", "(missing)"]
    expected = effect("job", [*levels[:-1], None])
    np.testing.assert_allclose(panels["job"].lines[0].get_xdata(), expected, atol=1e-9)


def test_names_stay_text():
    pd = pytest.importorskip("pandas")
    names = np.array([r"$\nope$", "$5_$", "_private"])
    X, y = pd.DataFrame({r"$\what$": names[LABELS], "n": np.arange(30) % 4}), names[LABELS]
    figure = fl.plot.effects(fl.LogisticRegression().fit(X, y), [0, "n"])
    figure.canvas.draw()
    assert [text.get_text() for text in figure.axes[1].get_legend().get_texts()] == sorted(names)
    two = X[LABELS < 2].iloc[:, :1], y[LABELS < 2]
    fl.plot.probability_curve(fl.LogisticRegression().fit(*two), *two).canvas.draw()
    fl.plot.samples(IMAGES, y, limit=3).canvas.draw()


def test_effects_of_an_array_and_of_what_has_none(model):
    assert len(fl.plot.effects(model, limit=2).axes) == 2
    with pytest.raises(ValueError, match="no column 'age'"):
        fl.plot.effects(model, "age")
    with pytest.raises(TypeError, match="linear model"):
        fl.plot.effects(fl.MLPClassifier().fit(HOURS, PASSED))


def test_a_path_shows_standardised_weights_and_a_search_its_loss():
    X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 100, 1]
    y = X @ [1, 0.03, 0] + np.random.default_rng(1).normal(size=60)
    found = fl.path(fl.LinearRegression(), X, y, values=[1, 0.1, 0])
    [ax] = fl.plot.path(found).axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x1", "x0", "x2"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), found.coefs_[:, 1] * X[:, 1].std())

    model = fl.LinearRegression(l2="cv").fit(X, y)
    curve, chosen = lines(fl.plot.path(model)).values()
    np.testing.assert_array_equal(curve[:, 1], model.cv_results_["mean_loss"])
    assert chosen[0, 0] == model.l2_
    with pytest.raises(TypeError, match="path needs"):
        fl.plot.path(fl.LinearRegression().fit(X, y))
