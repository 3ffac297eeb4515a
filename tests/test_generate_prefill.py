"""`seamweld generate` as a prefill server, and as its user."""

import contextlib
import fcntl
import json
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
import seamweld
from llm_support import LLAMA, make_weights, save_model, save_tensors
from seamweld import transfer
from support import COMMAND, needs_card
from transfer_support import SLACK, eventually

# Two chunks and ten pages, of which the last is not full.
LONG = "".join(chr(33 + number * number % 89) for number in range(600))
DRAWN = ["--top-p", "0.9", "--seed", "5"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), eos_token_id=None)


def start(*words):
    command = [*COMMAND, "generate", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def decoder(folder, prompt, *words):
    return start(folder, "--raw", "--json", "--max-tokens", 40, "--prompt", prompt, *words)


def report(process):
    text, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(text)


def complaint(process, status=1):
    text, errors = process.communicate()
    assert (process.returncode, text) == (status, "")
    return errors


@contextlib.contextmanager
def serving(folder, ticket, *words):
    with start(folder, "--serve-prefill", ticket, *words) as server:
        try:
            assert "serving at 127.0.0.1:" in server.stderr.readline()
            yield server
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("reads", "decodes"),
    [
        ("cpu", "cpu"),
        *(pytest.param(*pair, marks=needs_card) for pair in [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")]),
    ],
)
def test_two_processes_give_the_tokens_of_one(folder, tmp_path, reads, decodes):
    ticket = tmp_path / "ticket"
    cases = [(prompt, "--device", decodes, *words) for prompt, words in [("a", []), (LONG, DRAWN), (LONG[:64], [])]]
    with serving(folder, ticket, "--device", reads) as server:
        assert ticket.stat().st_mode & 0o077 == 0
        pairs = [(decoder(folder, *case), decoder(folder, *case, "--prefill", ticket)) for case in cases]
        for alone, apart in [map(report, pair) for pair in pairs]:
            assert (apart["token_ids"], len(apart["token_ids"])) == (alone["token_ids"], 40)
            assert (apart["prefill_transport"], alone["prefill_transport"]) == ("mapped", None)
        assert sorted(int(server.stderr.readline().split()[1]) for _ in cases) == [1, 64, 600]
        eventually(lambda: "memfd:seamweld" not in Path(f"/proc/{server.pid}/maps").read_text())


def test_another_model_or_type_is_refused_and_the_server_goes_on(folder, tmp_path):
    tuned, weights = save_model(tmp_path / "tuned", eos_token_id=None), make_weights(LLAMA)
    weights["model.layers.1.self_attn.v_proj.weight"] *= 1.001
    save_tensors(tuned / "model.safetensors", weights)
    with serving(folder, ticket := tmp_path / "ticket"):
        assert "refused the prompt: it has another model" in complaint(decoder(tuned, "a", "--prefill", ticket))
        assert "runs f32, and the decoder bf16" in complaint(
            decoder(folder, "a", "--prefill", ticket, "--dtype", "bf16")
        )
        report(decoder(folder, "a", "--prefill", ticket))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_decoder_reports_a_lost_server(folder, tmp_path, fate):
    with serving(folder, ticket := tmp_path / "ticket") as server, transfer.Engine() as engine:
        # A server that cannot write its log stands still, with its engine answering and the next prompt unread.
        fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, 4096)
        Path(f"/proc/{server.pid}/fd/2").write_bytes(bytes(4096))
        engine.connect(ticket.read_bytes()).notify(b"not a request")
        report(decoder(folder, "a", "--prefill", ticket))
        waiting = decoder(folder, "a", "--prefill", ticket, "--prefill-timeout", 600 if fate == signal.SIGKILL else 2)
        eventually(lambda: "memfd:seamweld" in Path(f"/proc/{waiting.pid}/maps").read_text())
        time.sleep(0.5)
        assert waiting.poll() is None
        server.send_signal(fate)
        lost = time.monotonic()
        assert "the prefill server failed: peer" in complaint(waiting)
        assert time.monotonic() - lost < 2 + SLACK
    assert "the prefill server failed" in complaint(decoder(folder, "a", "--prefill", ticket))


def test_mistakes_are_named_and_no_file_is_lost(folder, tmp_path):
    config, before = folder / "config.json", (folder / "config.json").read_text()
    assert "is no ticket" in complaint(start(folder, "--serve-prefill", config))
    assert config.read_text() == before
    assert "not a prefill server's ticket" in complaint(decoder(folder, "a", "--prefill", config))
    assert "cannot be used with" in complaint(decoder(folder, "a", "--serve-prefill", tmp_path / "ticket"), 2)
    with transfer.Engine() as engine:
        (tmp_path / "ticket").write_bytes(engine.ticket)
        assert "serves no prompts" in complaint(decoder(folder, "a", "--prefill", tmp_path / "ticket"))


def test_python_serves_and_uses_a_prefill_server(folder):
    server, model = (seamweld.LanguageModel(folder) for _ in range(2))
    prompts, cancellation = ["a", LONG], seamweld.Cancellation()

    def tokens():
        return [own.token_ids for own in model.generate(prompts, raw=True, max_tokens=20, temperature=0)]

    alone = tokens()
    with transfer.Engine() as engine:
        engine.set_role("prefill")
        thread = threading.Thread(target=server.serve_prefill, args=[engine], kwargs={"cancellation": cancellation})
        thread.start()
        try:
            model.use_prefill(engine.ticket)
            assert tokens() == alone
        finally:
            cancellation.cancel()
            thread.join()
    with pytest.raises(seamweld.Error, match="the prefill server failed"):
        tokens()
    model.use_prefill(None)
    assert tokens() == alone
