"""What each kind of column becomes, and which ones are refused."""

import datetime
import enum
import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlin as fl
from tables.people import LIBRARIES, held_by, pd, people

ROWS = 60
STEPS = np.arange(ROWS) % 7


def fitted(column, library="pandas", y=STEPS):
    return fl.LinearRegression().fit(held_by(library, pd.DataFrame({"c": column})), y)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("zips", [[90210, 1234, 60601], ["90210", "01234", "60601"]])
def test_a_category_of_numerals_is_no_quantity(zips, library):
    if library == "polars" and isinstance(zips[0], int):
        pytest.skip("polars has categories of text alone")
    codes, prices = STEPS % 3, np.array([5.0, 7.0, 1.0])
    model = fitted(pd.Categorical.from_codes(codes, zips), library, prices[codes])
    assert list(model.term_names_) == [f"c={code}" for code in sorted(zips)]
    recoded = pd.Categorical(zips, categories=[zips[2], zips[0], zips[1]])
    for column in (recoded, zips):
        for copies in (1, 10):  # a few rows take a way of their own
            rows = pd.DataFrame({"c": column}).iloc[np.tile(range(3), copies)]
            assert_allclose(model.predict(held_by(library, rows)), np.tile(prices, copies))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_slice_keeps_more_categories_than_it_has_rows(library):
    column = pd.Categorical(["a", "b", None] * 20, categories=[*map(str, range(99)), "b", "a"])
    model = fitted(column, library, [1, 2, 4] * 20)
    assert list(model.term_names_) == ["c=a", "c=b", "c is missing"]
    assert_allclose(model.predict(held_by(library, pd.DataFrame({"c": column}))), [1, 2, 4] * 20)


def test_a_polars_enum_is_matched_by_value():
    pl = pytest.importorskip("polars")
    sizes = pl.Series(["S", "M", "L"] * 20)
    X = pl.DataFrame({"c": sizes.cast(pl.Enum(["S", "M", "L", "XL"]))})
    model = fl.LinearRegression().fit(X, [1, 2, 4] * 20)
    assert list(model.term_names_) == ["c=L", "c=M", "c=S"]
    for dtype in (pl.Enum(["L", "S", "M"]), pl.Categorical, pl.String):
        assert_allclose(model.predict(pl.DataFrame({"c": sizes.cast(dtype)})), [1, 2, 4] * 20)


def test_arrow_chunks_with_dictionaries_of_their_own():
    pa = pytest.importorskip("pyarrow")
    chunks = [pa.array(cells * 10).dictionary_encode() for cells in (["a", "b"], ["b", None, "a"])]
    X, y = pa.table({"c": pa.chunked_array(chunks)}), [1, 2] * 10 + [2, 5, 1] * 10
    assert_allclose(fl.LinearRegression().fit(X, y).predict(X), y)


DAYS = pd.Series(pd.Timestamp("2024-03-28") + pd.to_timedelta(STEPS, "D"))
SAME_DAYS = {
    "seconds": lambda: DAYS.astype("datetime64[s]"),
    "nanoseconds": lambda: DAYS.astype("datetime64[ns]"),
    "zoned": lambda: DAYS.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "dates": lambda: DAYS.dt.date,
    "text": lambda: DAYS.dt.strftime("%Y-%m-%d"),
}


@pytest.mark.parametrize("library", LIBRARIES[:3])
@pytest.mark.parametrize("form", SAME_DAYS)
def test_a_date_is_days_whatever_its_unit_or_zone(form, library):
    given, plain = pd.DataFrame({"c": SAME_DAYS[form]()}), pd.DataFrame({"c": DAYS})
    for train, test in ((given, plain), (plain, given)):
        model = fl.LinearRegression().fit(held_by(library, train), STEPS * 50)
        assert_allclose(model.coef_, [50])
        for rows in (3, ROWS):
            found = model.predict(held_by(library, test[:rows]))
            assert_allclose(found, STEPS[:rows] * 50, atol=1e-6)


@pytest.mark.parametrize("library", LIBRARIES[:3])
@pytest.mark.parametrize(
    "column",
    [
        pd.to_timedelta(STEPS, "D").astype("timedelta64[ms]"),
        pd.array(STEPS, "Int16"),
        STEPS.astype(np.uint32),
        [Decimal(int(step)) for step in STEPS],
        pd.Series(STEPS, dtype=object),
    ],
    ids=["duration", "nullable", "unsigned", "decimal", "object"],
)
def test_numbers_in_any_type_with_a_gap(column, library):
    X = pd.DataFrame({"c": column})
    assert_allclose(fitted(column, library).coef_, [1], rtol=1e-6)
    X = X.reindex(range(ROWS + 1))
    model = fl.LinearRegression().fit(held_by(library, X), np.append(STEPS, 40))
    assert list(model.term_names_) == ["c", "c is missing"]
    assert_allclose(model.coef_, [1, 40 - STEPS.mean()], rtol=1e-6)
    assert_allclose(model.predict(held_by(library, X[-2:])), [STEPS[-1], 40], rtol=1e-6)


@pytest.mark.parametrize("library", LIBRARIES[:3])
def test_booleans_with_gaps(library):
    model = fitted([True, False, None] * 20, library, [3, 1, 7] * 20)
    assert_allclose(model.coef_, [2, 5])


def test_periods_and_times_of_day():
    assert_allclose(fitted(DAYS.dt.to_period("D")).coef_, [1])
    assert_allclose(fitted([datetime.time(step) for step in STEPS]).coef_, [24])


def test_blank_text_is_a_gap_and_padding_is_no_level():
    model = fitted(["a", " a ", "b ", "", None, " "] * 10, y=[1, 1, 2, 3, 3, 3] * 10)
    assert list(model.term_names_) == ["c=a", "c=b ", "c is missing"]
    assert_allclose(model.predict(pd.DataFrame({"c": ["a  ", "b", ""]})), [1, 2, 3])
    assert list(fitted(["caf\u00e9", "cafe\u0301", "tea"] * 20).term_names_) == [
        "c=caf\u00e9",
        "c=tea",
    ]


@pytest.mark.parametrize(
    "levels", [["1", "2", "A"], ["007", "1.50", "x"], ["TRUE", "FALSE", "maybe"]]
)
def test_a_level_is_the_same_where_a_reader_takes_it_for_a_number(levels):
    rows = [f"{level},{price}\n" for level, price in zip(levels, (1, 2, 4), strict=True)]
    text = "c,y\n" + "".join(rows * 6 + rows[:2] * 17 + [",8\n"] * 2)
    chunks, stream = list(pd.read_csv(io.StringIO(text), chunksize=18)), fl.LinearRegression()
    for chunk in chunks:
        stream.partial_fit(chunk[["c"]], chunk["y"])
    whole = pd.concat(chunks)
    for model in (stream, fitted(whole["c"], y=whole["y"])):
        assert list(model.term_names_) == [*(f"c={x}" for x in sorted(levels)), "c is missing"]
        for part in (*chunks, chunks[1][:2]):
            assert_allclose(model.predict(part[["c"]]), part["y"])


@pytest.mark.parametrize("values", [["cat", "dog"], [1, 2]])
def test_an_enumeration_keeps_its_levels_in_a_file(values, tmp_path):
    members = list(enum.Enum("Pet", dict(zip("AB", values, strict=True))))
    X, y = pd.DataFrame({"c": members * 30}), [3, 5] * 30
    model = fl.LinearRegression().partial_fit(X, y)
    model.save(tmp_path / "model")
    for each in (model, fl.load(tmp_path / "model")):
        assert_allclose(each.predict(X), y)
        assert list(each.partial_fit(X, y).term_names_) == [f"c={x}" for x in values]


def test_a_category_has_the_levels_that_its_text_would():
    model = fitted(pd.Categorical(["a", "a ", "b"] * 20), y=[1, 1, 2] * 20)
    assert list(model.term_names_) == ["c=a", "c=b"]
    model = fitted(pd.Categorical([7.0, 8.5] * 30), y=[1, 2] * 30)
    assert_allclose(model.predict(pd.DataFrame({"c": ["7", "8.5"]})), [1, 2])


@pytest.mark.parametrize(
    "dtype", [object, "string[python]", "string[pyarrow]", "large_string[pyarrow]"]
)
def test_text_and_labels_in_each_of_pandas_types(dtype):
    pytest.importorskip("pyarrow")
    column = pd.Series(["b", "a", None] * 20, dtype=dtype)
    y = pd.Series(["yes", "no", "maybe"] * 20, dtype=dtype)
    model = fl.LogisticRegression().fit(column.to_frame("c"), y)
    assert list(model.term_names_) == ["c=a", "c=b", "c is missing"]
    assert model.predict(column.to_frame("c")).tolist() == y.tolist()
    with pytest.raises(ValueError, match=r"missing value .* row 2"):
        model.fit(column.to_frame("c"), column)


@pytest.mark.parametrize("library", LIBRARIES[:3])
@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        (lambda n: f"{n % 5:05}", "numerals.*'00000'"),
        (lambda n: f" {n % 9},5", "numerals"),
        (lambda n: f"{n % 9 + 1},200", "numerals.*'1,200'"),
        (lambda n: f"{n // 9},5" if n else "3", "numerals.*'0,5'"),
        (lambda n: "?" if n % 3 == 0 else str(n % 8), r"numerals.*beside '\?'"),
        (lambda n: "not given" if n % 2 else str(n), "numerals.*'not given'"),
        (lambda n: f"${n % 9}.50", r"numerals.*'\$0.50'"),
        (lambda n: f"{n % 9}\u00a0000 €", "numerals"),
        (lambda n: f"{n % 40} kg", "numerals.*'0 kg'"),
        (lambda n: f"0{n % 9 + 1}/02/2024", "dates as text.*'01/02/2024'.*to_datetime"),
        (lambda n: f"{n % 9 + 1} Mar 2024", "dates as text"),
        (lambda n: f"customer-{n}", "nearly all distinct.*Drop it"),
    ],
)
def test_text_that_would_make_a_wrong_model_is_refused(cell, problem, library):
    cells = [cell(n) for n in range(ROWS)]
    with pytest.raises(ValueError, match=f"Column 'c' of X.*{problem}.*category"):
        fitted(cells, library)
    assert len(fitted(pd.Categorical(cells), library).term_names_) == len(set(cells))


AMOUNTS = ["{}kg", "{}.5°C", "{}.1M", "R$ {},50", "kr {}", "₩{}", '="{}"', " $ ({}.00)", "{} sq ft"]
TIMES = ["12:{}", "1:{}:00 PM", "{} days 00:00:00"]
DATES = [
    "%a, %d %b %Y",
    "%d%b%Y",
    "%d/%b/%Y:%H:%M",
    "%Y年%m月%d日",
    "%c",
    "%Y%m%dT%H%M",
    "%b-%d-%Y",
]


def test_many_amounts_times_or_dates_are_refused_in_any_usual_spelling():
    numbers = np.arange(120) % 40 + 10
    for forms, problem in ((AMOUNTS, "numerals"), (TIMES, "times or durations")):
        for form in forms:
            with pytest.raises(ValueError, match=problem):
                fitted([form.format(n) for n in numbers], y=numbers)
    for form in DATES:
        with pytest.raises(ValueError, match="dates as text"):
            fitted(DAYS.dt.strftime(form))
    for code in ("A{}", "{}A", "#{}", "store {}", "{} Main St", "R-{}"):
        assert len(fitted([code.format(n) for n in numbers], y=numbers).term_names_) == 40


def test_numbers_after_a_chunk_of_question_marks_are_not_taken_for_levels():
    model = fl.LinearRegression().partial_fit(pd.DataFrame({"c": ["?"] * ROWS}), STEPS)
    with pytest.raises(ValueError, match=r"Column 'c' of X.*numerals.*beside '\?'.*na_values"):
        model.partial_fit(pd.DataFrame({"c": STEPS / 2}), STEPS)
    model.partial_fit(pd.DataFrame({"c": ["a", "b"] * 30}), STEPS)
    assert list(model.term_names_) == ["c=?", "c=a", "c=b"]


@pytest.mark.parametrize("cells", [["36 months", "60 months"], ["2", "4", "more"], ["?", "-"]])
def test_levels_that_only_look_like_numbers(cells):
    assert len(fitted(cells * (ROWS // len(cells))).term_names_) == len(cells)


@pytest.mark.parametrize("library", LIBRARIES[:3])
def test_an_empty_column_changes_nothing(library):
    X, y = people()
    expected = fl.LinearRegression().fit(X, y).predict(X)
    for nothing in (np.nan, None):
        wider = held_by(library, X.assign(notes=nothing))
        model = fl.LinearRegression().fit(wider, y)
        assert_allclose(model.predict(wider), expected)
    for something in ("late", 3.5):
        with pytest.warns(UserWarning, match="'notes'"):
            assert_allclose(model.predict(held_by(library, X.assign(notes=something))), expected)


@pytest.mark.parametrize("library", LIBRARIES[:3])
def test_lists_in_cells_are_named(library):
    with pytest.raises(ValueError, match="Column 'c' of X must hold one number"):
        fitted([[1, 2]] * ROWS, library)


@pytest.mark.parametrize("rows", [3, ROWS])
@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        (STEPS, ["1", "?"] * 30, r"holds values such as '\?', but .* numbers"),
        (STEPS, DAYS, "holds dates, but .* numbers"),
        (DAYS, STEPS, "holds numbers, but .* dates"),
    ],
)
def test_a_column_that_changes_its_kind_is_named(first, then, message, rows):
    with pytest.raises(ValueError, match=f"Column 'c' of X {message}"):
        fitted(first).predict(pd.DataFrame({"c": then})[:rows])


@pytest.mark.parametrize("bins", [None, 4])
@pytest.mark.parametrize("columns", [["age", "pay"], ["job", "pay"]])
def test_an_infinity_names_its_column(columns, bins):
    X, y = people()
    X = X[columns].fillna({"pay": 1})
    model, spoiled = fl.LinearRegression(bins=bins).fit(X, y), X.copy()
    spoiled.loc[2, "pay"] = -np.inf
    for call in (
        lambda: model.predict(spoiled),
        lambda: model.predict(spoiled[:3]),
        lambda: model.fit(spoiled, y),
        lambda: model.fit(X, y, validation_data=(spoiled, y)),
    ):
        with pytest.raises(ValueError, match="X contains infinity at row 2, column 'pay'"):
            call()


def test_a_gap_in_y_or_the_weights_names_its_column():
    X, y = people()
    row = X["pay"].isna().argmax()
    for arguments in ((X["pay"],), (X[["age", "pay"]],), (y, X["pay"])):
        with pytest.raises(ValueError, match=f"NaN at row {row}, column 'pay'"):
            fl.LinearRegression().fit(X, *arguments)
    with pytest.raises(ValueError, match=r"missing value .* column 'job'"):
        fl.LogisticRegression().fit(X, X["job"])


@pytest.mark.parametrize("library", [*LIBRARIES, "tuples", "mixed", "floats"])
def test_swapped_columns_are_named_whatever_the_labels(library, tmp_path):
    X = pd.DataFrame({"a": STEPS, "b": STEPS**2})
    labels = {"tuples": [("x", 1), ("x", 2)], "mixed": ["a", 0], "floats": [0.5, 1.5]}
    if library in labels:
        X, library = X.set_axis(pd.Index(labels[library]), axis=1), "pandas"
    fl.LinearRegression().fit(held_by(library, X), STEPS).save(tmp_path / "model")
    model = fl.load(tmp_path / "model")
    assert_allclose(model.predict(held_by(library, X)), STEPS, atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.predict(held_by(library, X.iloc[:, ::-1]))
    with pytest.raises(ValueError, match="now missing"):
        model.predict(held_by(library, X.iloc[:, :1]))


def test_integer_labels_are_names_unless_they_count_up():
    rows = np.column_stack([STEPS, STEPS**2])
    model = fl.LinearRegression().fit(pd.DataFrame(rows, columns=[450, 500]), STEPS)
    assert_allclose(model.predict(pd.DataFrame(rows)), STEPS, atol=1e-9)
    with pytest.raises(ValueError, match="now missing:\n- 450"):
        model.predict(pd.DataFrame(rows, columns=[500, 550]))


def test_each_csv_reader_gives_the_same_model():
    pl, csv = pytest.importorskip("polars"), pytest.importorskip("pyarrow.csv")
    X, y = people()
    text = X.drop(columns="zip").assign(empty=None).to_csv(index=False).encode()
    frames = [read(io.BytesIO(text)) for read in (pd.read_csv, pl.read_csv, csv.read_csv)]
    expected = fl.LinearRegression().fit(X.drop(columns="zip"), y).predict(X.drop(columns="zip"))
    for frame in frames:
        assert_allclose(fl.LinearRegression().fit(frame, y).predict(frames[0]), expected)


def test_what_is_no_table_is_refused():
    X, y = people()
    with (
        pytest.raises(ValueError, match="must be a frame too"),
        pytest.warns(UserWarning, match="names"),
    ):
        fl.LinearRegression().fit(X, y).predict(X.to_numpy())
    with pytest.raises(ValueError, match=r"'town \d+'.*in a frame"):
        fl.LinearRegression().fit(X[["age", "town"]].to_numpy(), y)
    with pytest.raises(TypeError, match="Collect"):
        fl.LinearRegression().fit(held_by("polars", X).lazy(), y)
    with pytest.raises(ValueError, match="standardize=True"):
        fl.LinearRegression(standardize=(0, 1)).fit(X, y)


PREDICT_ALONE = """
import sys, pandas
from fastlin._fitted import answers, file
fitted, _ = file.read_model(sys.argv[1])
X = pandas.DataFrame({"c": ["a", "b", "new"] * 10})
print(*answers.predict(fitted, fitted.expects("").read(X), None)[:3].round(6))
assert not {"scipy", "sklearn"} & set(sys.modules)
"""


def test_a_saved_model_predicts_without_scipy_or_scikit_learn(tmp_path):
    fitted(["a", "b"] * 30, y=[1, 2] * 30).save(tmp_path / "model")
    command = [sys.executable, "-c", PREDICT_ALONE, tmp_path / "model"]
    assert subprocess.check_output(command, text=True) == "1.0 2.0 1.5\n"
