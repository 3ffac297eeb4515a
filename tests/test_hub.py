"""Downloads, from a hub that is served here."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import seamweld
from llm_support import save_model

COMMIT = "ab" * 20


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        _, _, name, _, revision, file = self.path.split("/")
        path = self.server.folder / file
        if name != "tiny" or revision not in ("main", COMMIT) or not path.exists():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "Content-Length": 0})
        contents = path.read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        tag = self.server.tag or hashlib.sha256(contents).hexdigest()
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"', "Content-Length": len(contents) - start}
        self.answer(206 if "Range" in self.headers else 200, headers)
        return contents[start:]

    def do_GET(self):
        self.wfile.write(self.do_HEAD()[: self.server.limit])

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.requests, server.limit, server.tag = save_model(tmp_path / "tiny"), [], None, None
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server.snapshot = tmp_path / "home/hub/models--owner--tiny/snapshots" / COMMIT
    yield server
    server.shutdown()
    server.server_close()


def test_a_model_lands_in_the_standard_cache_and_is_fetched_once(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    reports = []
    seamweld.LanguageModel("owner/tiny", progress=lambda *report: reports.append(report))
    weights = (hub.folder / "model.safetensors").read_bytes()
    assert (hub.snapshot / "model.safetensors").read_bytes() == weights
    assert (hub.snapshot / "../../refs/main").read_text() == COMMIT
    assert reports[-1] == ("model.safetensors", len(weights), len(weights))
    assert all(headers["authorization"] == "Bearer secret" for *_, headers in hub.requests)

    hub.requests.clear()
    seamweld.LanguageModel("owner/tiny", revision=COMMIT)
    assert hub.requests == []
    seamweld.LanguageModel("owner/tiny")
    assert len(hub.requests) == 1


def test_the_cache_serves_without_a_network(hub, monkeypatch):
    seamweld.LanguageModel("owner/tiny")
    hub.shutdown()
    hub.server_close()
    seamweld.LanguageModel("owner/tiny")
    with pytest.raises(seamweld.MissingFileError, match=r"not in the cache.*cannot be reached"):
        seamweld.LanguageModel("owner/other")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(seamweld.MissingFileError, match="HF_HUB_OFFLINE"):
        seamweld.LanguageModel("owner/other")


def test_a_broken_download_is_not_used_and_is_continued(hub):
    hub.limit = 50_000
    with pytest.raises(seamweld.FileError, match=r"model\.safetensors broke off"):
        seamweld.LanguageModel("owner/tiny")
    assert not (hub.snapshot / "model.safetensors").exists()
    hub.limit = None
    seamweld.LanguageModel("owner/tiny")
    assert hub.requests[-1][2]["range"] == "bytes=50000-"
    assert (hub.snapshot / "model.safetensors").read_bytes() == (hub.folder / "model.safetensors").read_bytes()


def test_an_interrupt_ends_a_download(hub):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        seamweld.LanguageModel("owner/tiny", progress=interrupt)
    assert not hub.snapshot.exists()
    seamweld.LanguageModel("owner/tiny")


def test_names_cannot_leave_the_cache(hub):
    with pytest.raises(seamweld.MissingFileError, match="404"):
        seamweld.LanguageModel("owner/absent")
    with pytest.raises(seamweld.MissingFileError, match="neither a folder nor a name"):
        seamweld.LanguageModel("../../absent")
    hub.tag = "../../../escaped"
    with pytest.raises(seamweld.InvalidError, match="ETag"):
        seamweld.LanguageModel("owner/tiny")
