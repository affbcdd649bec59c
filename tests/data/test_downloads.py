"""The real download code, against an HTTP server on loopback."""

import dataclasses
import gzip
import hashlib
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pooch  # noqa: F401 (imported within a test, its logger would keep that test's stderr)
import pytest

import fastlin as fl
from data_files import small_cifar, small_mnist, tar_gz
from fastlin.data import _cifar, _mnist, _sources
from fastlin.data._sources import Download, fetch

MNIST_FILES, MNIST_SPLITS = small_mnist()
CIFAR_FILES, CIFAR_SPLITS = small_cifar()
PUBLISHED = {
    **{f"{name}.gz": gzip.compress(content) for name, content in MNIST_FILES.items()},
    "cifar-10-binary.tar.gz": tar_gz(CIFAR_FILES, "cifar-10-batches-bin"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.fault in ("busy", "silent") and len(self.server.requests) < 3:
            if self.server.fault == "busy":
                self.send_error(503)
            else:
                self.rfile.read()  # until the client gives up
            return
        if (content := PUBLISHED.get(self.path[1:])) is None:
            self.send_error(404)
            return
        if self.server.fault == "other content":
            content = content[::-1]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2])
        self.server.halfway()
        if self.server.fault != "cut":
            self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serves both data sets, and points their loaders at itself."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_sources, "_PAUSES", [0] * len(_sources._PAUSES))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.fault, server.halfway = [], None, lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(_mnist, "MNIST", served(_mnist.MNIST, server.url))
        monkeypatch.setattr(_cifar, "CIFAR10", served(_cifar.CIFAR10, server.url))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def served(source, *mirrors):
    downloads = {
        name: Download(
            tuple(f"{mirror}/{name}" for mirror in mirrors),
            f"sha256:{hashlib.sha256(PUBLISHED[name]).hexdigest()}",
        )
        for name in source.downloads
    }
    return dataclasses.replace(source, downloads=downloads)


def files_under(root):
    return {path.name for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("load", "expected", "files"),
    [
        (fl.data.load_mnist, MNIST_SPLITS, MNIST_FILES),
        (fl.data.load_cifar10, CIFAR_SPLITS, CIFAR_FILES),
    ],
)
def test_a_download_is_unpacked_and_happens_once(server, tmp_path, capsys, load, expected, files):
    np.testing.assert_equal(load(tmp_path / "new"), expected)
    assert "100%" in capsys.readouterr().err
    assert files_under(tmp_path) == {*files, *(path[1:] for path in server.requests)}
    server.requests.clear()
    np.testing.assert_equal(load(tmp_path / "new"), expected)
    assert not server.requests


@pytest.mark.parametrize(("fault", "cause"), [("cut", "broken"), ("other content", "SHA256")])
def test_a_failed_download_leaves_nothing_and_the_next_works(server, tmp_path, fault, cause):
    server.fault = fault
    with pytest.raises(FileNotFoundError, match=cause) as caught:
        fl.data.load_cifar10(tmp_path)
    assert f"put these files in {tmp_path / 'cifar10'}" in str(caught.value)
    assert "cifar-10-binary.tar.gz from" in str(caught.value)
    assert not files_under(tmp_path)
    server.fault = None
    np.testing.assert_equal(fl.data.load_cifar10(tmp_path), CIFAR_SPLITS)


def test_the_next_mirror_is_tried(server, tmp_path, monkeypatch):
    monkeypatch.setattr(_cifar, "CIFAR10", served(_cifar.CIFAR10, f"{server.url}/gone", server.url))
    np.testing.assert_equal(fl.data.load_cifar10(tmp_path), CIFAR_SPLITS)
    assert server.requests == ["/gone/cifar-10-binary.tar.gz", "/cifar-10-binary.tar.gz"]


@pytest.mark.parametrize("fault", ["busy", "silent"])
def test_a_server_that_fails_for_a_while_is_asked_again(server, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(_sources, "_TIME_LIMIT", 0.5)
    server.fault = fault
    np.testing.assert_equal(fl.data.load_cifar10(tmp_path), CIFAR_SPLITS)
    assert len(server.requests) == 3


def test_download_false_asks_for_nothing(server, tmp_path):
    with pytest.raises(FileNotFoundError, match="download=True"):
        fl.data.load_mnist(tmp_path / "new", download=False)
    assert not server.requests
    assert not (tmp_path / "new").exists()


def test_two_processes_download_at_once(server, tmp_path):
    server.halfway = threading.Barrier(2, timeout=300).wait
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(fetch, _cifar.CIFAR10, tmp_path, download=True) for _ in range(2)]
        for job in jobs:
            assert [file.content.tobytes() for file in job.result()] == [*CIFAR_FILES.values()]
    assert len(server.requests) == 2
    assert files_under(tmp_path) == {*CIFAR_FILES, "cifar-10-binary.tar.gz"}
    np.testing.assert_equal(fl.data.load_cifar10(tmp_path, download=False), CIFAR_SPLITS)
