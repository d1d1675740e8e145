"""Loading from a stand-in for the hub, on loopback."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from helpers import train

import gambol
from gambol.errors import InputError


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, owner, name, _, _, file = self.path.split("/", 5)
        path = Path(owner, name, file)
        self.content = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if path.is_file() else 404)
        if not path.is_file():
            self.send_header("X-Error-Code", "EntryNotFound" if Path(owner, name).is_dir() else "RepoNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha1(self.content).hexdigest())
        self.send_header("Content-Length", str(len(self.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download, place = huggingface_hub.hf_hub_download, {"endpoint": f"http://127.0.0.1:{server.server_port}"}
        place |= {"cache_dir": tmp_path / "cache", "token": False}
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *words, **more: download(*words, **more | place))
        yield
        server.shutdown()


@pytest.mark.usefixtures("hub")
def test_a_saved_policy_loads_evaluates_and_fine_tunes_from_the_hub(run):
    (agent := train("CartPole-v1", backend="torch")).save("me/cart")
    agent.save("me/cart/more/one.safetensors")
    for address in ("hf://me/cart", "hf://me/cart@v1/more/one.safetensors"):
        assert gambol.evaluate(gambol.load(address), episodes=2) == gambol.evaluate(agent, episodes=2)
    assert run("eval", "hf://me/cart", "--json")[1]["episodes"] == 10
    assert train("CartPole-v1", init="hf://me/cart", backend="torch").options["init"] == "hf://me/cart"
    for address, message in (
        ("me/none", "has no"),
        ("me/cart/more", "holds no"),
        ("me", "OWNER"),
        ("me/cart/../x", "OWNER"),
    ):
        with pytest.raises(InputError, match=message):
            gambol.load(f"hf://{address}")


def test_the_card_is_the_hubs_kind_and_spares_a_users_own():
    agent = train("CartPole-v1", backend="torch")
    agent.save("policy")
    card = huggingface_hub.ModelCard.load("policy/README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("gambol", "reinforcement-learning")
    assert str(agent.results["return_mean"]) in card.text
    assert os.getcwd() not in card.text
    Path("policy/README.md").write_text("mine")
    agent.save("policy")
    assert Path("policy/README.md").read_text() == "mine"
