"""Real data sets, raw, as ``(X, X_test, y, y_test)``."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.model_selection import train_test_split

import fastlin as fl
from models.samples import data_file


def split(X, y, seed):
    return train_test_split(X, y, random_state=seed)


def read_table(name, **options):
    return pytest.importorskip("pandas").read_csv(data_file(f"tabular/{name}"), **options)


def mnist(seed=0):
    data_file("mnist/train-images-idx3-ubyte.gz")
    (X, y), (X_test, y_test) = fl.data.load_mnist(download=False)
    return X, X_test, y, y_test


def a9a(seed=0):
    X, y, X_test, y_test = load_svmlight_files([data_file("libsvm/a9a"), data_file("libsvm/a9a.t")])
    return X, X_test, y, y_test


def housing(seed=0):
    data_file("california-housing/cal_housing.data")
    return split(*fl.data.load_california_housing(download=False), seed)


def spam(seed=0):
    lines = data_file("tabular/SMSSpamCollection").read_text(encoding="utf-8").splitlines()
    y, texts = np.array([line.split("\t", 1) for line in lines]).T
    texts, test_texts, y, y_test = split(texts, y, seed)
    words = TfidfVectorizer().fit(texts)
    return words.transform(texts), words.transform(test_texts), y, y_test


def penguins(seed=0):
    table = read_table("penguins.csv").dropna()
    return split(table.select_dtypes("number"), table["species"], seed)


def wine(seed=0):
    table = read_table("winequality-red.csv", sep=";")
    return split(table.drop(columns="quality"), table["quality"], seed)


# The ten tables and their targets.
CLASS_TABLES = {
    "adult": "income",
    "covertype_50k": "Target",
    "credit_data": "Status",
    "lending_club": "Class",
    "letter": "lettr",
    "spambase": "type",
}
NUMBER_TABLES = {
    "diamonds": "price",
    "ames": "Sale_Price",
    "kc_housing": "price",
    "protein": "RMSD",
}


@cache
def encoded_table(name):
    """X and y, with one-hot text columns and the gaps filled."""
    pandas = pytest.importorskip("pandas")
    table = pandas.read_csv(
        data_file(f"tables/{name}.csv.xz"), keep_default_na=False, na_values=[""]
    )
    y = table.pop((CLASS_TABLES | NUMBER_TABLES)[name]).to_numpy()
    table = pandas.get_dummies(table.drop(columns="date", errors="ignore"), dtype=float)
    X = table.fillna(table.mean()).to_numpy(float)
    return X, np.unique(y, return_inverse=True)[1] if name in CLASS_TABLES else y.astype(float)


def newsgroups(seed=0):
    counts = scipy.sparse.load_npz(data_file("text/20newsgroups-counts.npz")).tocsr()
    X, X_test, y, y_test = split(counts, np.load(data_file("text/20newsgroups-labels.npy")), seed)
    used, tfidf = np.unique(X.indices), TfidfTransformer(sublinear_tf=True)
    return tfidf.fit_transform(X[:, used]), tfidf.transform(X_test[:, used]), y, y_test
