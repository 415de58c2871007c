"""Downloads from a server that these tests start on loopback."""

import re
import shutil
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import colorfast
from classic_files import write_cifar
from colorfast.benchmarks.data import download
from colorfast.cli import main
from colorfast.errors import UserError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        mood, body = server.moods.pop(0) if server.moods else "good", server.content
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start = 0 if "ignores" in mood or "page" in mood else start
        body = b"<html>Sign in</html>" if "page" in mood else body[start:]
        if mood == "corrupt":
            body = body[:1000] + bytes(1000) + body[2000:]
        self.send_response(int(mood) if mood.isdigit() else 206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(server.content) - 1}/{len(server.content)}")
        if "unsized" not in mood:
            self.send_header("Content-Length", str(len(body)))
        if mood == "encoded":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(b"" if mood.isdigit() else body[:200_000] if "drops" in mood else body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def content(world, tmp_path_factory):
    return Path(shutil.make_archive(tmp_path_factory.mktemp("zip") / "gqa", "zip", world)).read_bytes()


@pytest.fixture
def server(content, own_home, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.moods, server.starts = content, [], []
        server.url, server.file = f"http://127.0.0.1:{server.server_port}", own_home / "downloads/gqa.zip"
        server.handle_error = lambda *args: None  # the client hangs up on a bad answer
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        archive = download.Archive(server.url, "gqa.zip", len(content), sha256(content).hexdigest())
        monkeypatch.setattr(download, "ARCHIVES", {"gqa": [archive], "cogent": [archive._replace(sha256=None)]})
        monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
        monkeypatch.setenv("no_proxy", "*")
        yield server
        server.shutdown()


def fetch(name="gqa", **options):
    return colorfast.download_data(name, progress=False, **options)


def test_a_download_states_its_size_becomes_the_default_and_is_not_repeated(server):
    for _ in range(2):
        done = CliRunner().invoke(main, ["data", "download", "gqa", "--mirror", f"{server.url}/mirror/"])
        assert done.exit_code == 0 and re.match(r"gqa is [1-9][\d.]* (bytes|kB|MB)", done.stdout)
    assert server.file.read_bytes() == server.content and server.starts == [0]
    assert colorfast.data_info(progress=False)["gqa"]["data"]["paths"] == [str(server.file)]


@pytest.mark.parametrize(
    "moods", [["drops"] * 7, ["drops", "503", "unsized drops"], ["drops", "drops", "ignores drops", "ignores"]]
)
def test_it_survives_dropped_connections_and_servers_that_ignore_ranges(server, moods):
    server.moods = list(moods)
    fetch()
    assert server.file.read_bytes() == server.content
    assert server.starts == sorted(server.starts) and server.starts[1] > 0


@pytest.mark.parametrize("moods", [["page"], ["unsized page"], ["404"], ["503"] * 5])
def test_a_bad_answer_is_explained_and_loses_nothing(server, moods):
    server.moods = ["drops", *moods]
    with pytest.raises(UserError, match="--mirror"):
        fetch()
    assert not server.file.exists()
    fetch()
    assert server.file.read_bytes() == server.content and server.starts[-1] == server.starts[1] > 0


def test_a_server_that_is_down_is_explained_in_plain_words_at_each_try(server, capsys):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=r"gqa\.zip: [\w ]*refused[\w ]*\. Check the network"):
        colorfast.download_data("gqa")
    assert capsys.readouterr().out.count("Trying again") == download.TRIES - 1


@pytest.mark.parametrize("name", ["gqa", "cogent"], ids=["sha256", "crc"])
def test_a_wrong_checksum_leaves_nothing(server, own_home, name):
    server.moods = ["corrupt"]
    with pytest.raises(UserError, match="fails its checksum"):
        fetch(name)
    assert not list(server.file.parent.glob("gqa*")) and not (own_home / "registry.json").exists()


def test_it_checks_the_disk_first_and_keeps_a_file_that_is_not_its_own(server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="Make room"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        fetch()
    server.file.write_text("mine")
    with pytest.raises(UserError, match="not the official file"):
        fetch()
    assert server.starts == [] and server.file.read_text() == "mine"


@pytest.mark.parametrize("mood", ["good", "encoded"])
def test_a_gzipped_archive_arrives_as_it_is_and_a_scenario_then_finds_it(server, tmp_path, monkeypatch, mood):
    write_cifar(tmp_path / "cifar", 10, monkeypatch)
    packed = Path(shutil.make_archive(tmp_path / "cifar-10-python", "gztar", tmp_path / "cifar"))
    server.content, server.moods = packed.read_bytes(), [mood]
    archive = download.Archive(server.url, packed.name, len(server.content), sha256(server.content).hexdigest())
    download.ARCHIVES["cifar10"] = [archive]
    [path] = fetch("cifar10")
    assert path.read_bytes() == server.content
    assert colorfast.build_scenario("split-cifar10", progress=False).data["paths"] == [str(path)]
