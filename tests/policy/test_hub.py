"""Loading from a stand-in for the hub, on loopback."""

import hashlib
import json
import os
import re
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import numpy as np
import pytest
from helpers import train

import gambol
from gambol.errors import InputError
from gambol.hub import download_weights

FILE = re.compile(r"/(?:(datasets)/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")
API = re.compile(r"/api/(?:(datasets)|models)/([^/]+/[^/]+)/(revision|tree)/([^/]+)/?()")


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Serves the folders hub/[datasets/]OWNER/NAME/REVISION, where a revision has dashes for its slashes."""

    def do_HEAD(self):
        url = urlsplit(self.path).path
        kind, name, route, revision, file = (API.fullmatch(url) or FILE.fullmatch(url)).groups()
        repository = Path("hub", kind or "", name)
        revision = unquote(revision).replace("/", "-")
        revision = {commit_of(path.name): path.name for path in repository.glob("*")}.get(revision, revision)
        root = repository / revision
        path = root / unquote(file)
        self.content = b""
        if name.endswith("gated"):
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        for needed, error in ((repository, "RepoNotFound"), (root, "RevisionNotFound"), (path, "EntryNotFound")):
            if not needed.exists():
                return self.answer(404, {"X-Error-Code": error})
        if route == "resolve":
            self.content = path.read_bytes()
        else:
            sizes = {str(each.relative_to(root)): each.stat().st_size for each in root.rglob("*") if each.is_file()}
            tree = [{"type": "file", "path": key, "size": size, "oid": commit_of(key)} for key, size in sizes.items()]
            info = {"id": name, "sha": commit_of(revision), "siblings": [{"rfilename": key} for key in sizes]}
            self.content = json.dumps(tree if route == "tree" else info).encode()
        return self.answer(200, {"X-Repo-Commit": commit_of(revision), "ETag": hashlib.sha1(self.content).hexdigest()})

    def answer(self, status, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": str(len(self.content))}).items():
            self.send_header(key, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        place = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "cache", "token": False}
        for name in ("hf_hub_download", "snapshot_download"):
            monkeypatch.setattr(huggingface_hub, name, partial(getattr(huggingface_hub, name), **place))
        yield
        server.shutdown()


def publish(file, content):
    Path("hub", file).parent.mkdir(parents=True, exist_ok=True)
    Path("hub", file).write_text(content)


@pytest.mark.usefixtures("hub")
def test_a_saved_policy_loads_evaluates_and_fine_tunes_from_the_hub(run):
    agent = train("CartPole-v1", backend="torch")
    agent.save("hub/me/cart/main")
    agent.save("hub/me/cart/v1/more/one.safetensors")
    for address in ("hf://me/cart", "hf://me/cart@v1/more/one.safetensors"):
        assert gambol.evaluate(gambol.load(address), episodes=2) == gambol.evaluate(agent, episodes=2)
    assert run("eval", "hf://me/cart", "--json")[1]["episodes"] == 10
    assert train("CartPole-v1", init="hf://me/cart", backend="torch").options["init"] == "hf://me/cart"
    with pytest.raises(InputError, match="writes nothing to the hub"):
        agent.save("hf://me/cart")


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize(
    ("address", "folder"),
    [
        ("hf://o/n", "o/n/main"),
        ("hf://models/o/n/", "o/n/main"),
        ("hf://datasets/o/n", "datasets/o/n/main"),
        ("hf://o/n@v1", "o/n/v1"),
        ("hf://o/n@refs/pr/1", "o/n/refs-pr-1"),
        ("hf://o/n@refs/pr/1/a b", "o/n/refs-pr-1/a b"),
        ("hf://o/n@fix%2Fgrip", "o/n/fix-grip"),
        ("https://huggingface.co/o/n/tree/v1", "o/n/v1"),
    ],
)
def test_each_form_of_address_reaches_its_own_file(address, folder):
    publish("o/n/main/model.safetensors", "another")
    publish(f"{folder}/model.safetensors", folder)
    assert download_weights(address, ["absent.safetensors", "model.safetensors"]).read_text() == folder


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("me/none", "has no hf://me/none"),
        ("me/gated", "is gated"),
        ("me/cart@v9", "no revision v9"),
        ("me/cart/more", "holds no more/policy.safetensors"),
        ("me", "OWNER"),
        ("me/cart/../x", "OWNER"),
        ("buckets/me/cart", "is a bucket"),
    ],
)
def test_what_the_hub_refuses_is_named(address, message):
    publish("me/cart/main/README.md", "")
    with pytest.raises(InputError, match=message):
        gambol.load(f"hf://{address}")


@pytest.mark.usefixtures("hub", "own_cache")
def test_data_is_read_from_the_hub_whole_or_in_part(run):
    for name, length in (("train/a", 5), ("train/b", 6), ("test/c", 7)):
        file = Path("hub/datasets/me/arm/main", f"{name}.npz")
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, frames=np.zeros((length, 8, 8, 3), np.uint8))
    for place, frames in (("/test/c.npz", 7), ("/train", 11), ("", 18)):
        assert run("inspect", f"hf://datasets/me/arm{place}", "--json")[1]["frames"] == frames
    assert "holds no absent" in run("inspect", "hf://datasets/me/arm/absent")[1]
    assert "starts with hf://datasets/" in run("inspect", "hf://me/arm")[1]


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
