import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import pytest

from pgo2_lightning import UserError, load_transitions


def d4rl_file():
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.update({"observations": [1, 2, 3], "actions": [0, 0, 0], "rewards": [7, 8, 9]})
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, body, length = self.server.reply
        self.send_response(status)
        if length:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply = [], (200, d4rl_file(), len(d4rl_file()))
        monkeypatch.setenv("PGO2_D4RL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    ("name", "folder", "file"),
    [
        ("maze2d-medium-v1", "maze2d", "maze2d-medium-sparse-v1.hdf5"),
        ("walker2d-medium-replay-v2", "gym_mujoco_v2", "walker2d_medium_replay-v2.hdf5"),
    ],
)
def test_a_name_is_downloaded_once_into_d4rls_cache(name, folder, file, server, tmp_path, capsys):
    for _ in range(2):
        assert load_transitions(name).rewards.tolist() == [7, 8]
    assert server.requests == [f"/{folder}/{file}"]
    assert [path.name for path in (tmp_path / "d4rl").iterdir()] == [file]
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "reply",
    [
        (404, b"", 0),
        (200, d4rl_file()[:1000], len(d4rl_file())),
        (200, d4rl_file()[:1000], None),
        (200, b"<html>Sign in</html>", 20),
    ],
    ids=["absent", "cut", "cut with no length", "a web page"],
)
def test_a_failed_download_leaves_nothing(reply, server, tmp_path):
    server.reply = reply
    with pytest.raises(UserError, match=r"Could not download.*maze2d-umaze-sparse-v1.hdf5"):
        load_transitions("maze2d-umaze-v1")
    assert not list((tmp_path / "d4rl").glob("*"))


def test_a_misspelt_name_is_not_requested(server):
    with pytest.raises(UserError, match="Did you mean 'maze2d-medium-v1'"):
        load_transitions("maze2d-medum-v1")
    assert not server.requests
