import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gambol.config.files import read_config_file
from gambol.config.resolve import given_values
from gambol.errors import InputError

EXPECTED = {
    "steps": 100_000,
    "learning_rate": 3e-4,
    "noise": "PINK",
    "hidden": (32, 16),
    "use_gae": True,
    "env_kwargs": {"g": 9.81, "slippery": False, "name": "no"},
}
FILES = {
    "clean.yaml": "steps: 100000\nlearning_rate: 0.0003\nnoise: pink\nhidden: [32, 16]\nuse_gae: true\n"
    "env_kwargs: {g: 9.81, slippery: false, name: 'no'}\n",
    "typed.YML": "---\n# café\n' Steps ': 100k  # short\nlr: 3e-4\nNOISE: ' Pink'\nhidden: 32 16\nuse-gae: yes\n"
    'env-kwargs:\n  g: 9.81\n  slippery: no\n  name: "no"\n',
    "quoted.yaml": "steps: '1e5'\nlr: \"3e-4\"\nnoise: PINK\nhidden: ['32', '16']\nuse_gae: True\n"
    "env_kwargs: [g=9.81, slippery=False, name='no']\n",
    "clean.toml": '# café\nsteps = 100_000\nlearning-rate = 3e-4\nnoise = "pink"\nhidden = [32, 16]\nuse_gae = true\n'
    '[env_kwargs]\ng = 9.81\nslippery = false\nname = "no"\n',
    "commented.json": '{ // café\n"steps": 1e5, /* a\nb */ "lr": "3e-4", "noise": "pink", "hidden": [32, 16,],\n'
    '"use_gae": true, "env_kwargs": {"g": 9.81, "slippery": false, "name": "no"},\n}',
}


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return given_values(read_config_file(name))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(name, encoding, newline):
    assert read(name, FILES[name].replace("\n", newline).encode(encoding)) == EXPECTED


@pytest.mark.parametrize("name", ["a.yaml", "a.toml", "a.json"])
def test_an_empty_file_sets_nothing_and_says_so(name, notices):
    assert read(name, "\n") == {}
    assert notices() == [f"{name} sets no options."]


def test_a_quoted_number_reaches_the_env_as_text_with_a_notice(notices):
    assert read("a.toml", 'env_kwargs = {serial = "007"}') == {"env_kwargs": {"serial": "007"}}
    assert "serial as the text '007'" in notices()[0]


def test_comment_marks_inside_json_text_stay():
    assert read("a.json", '{"env_kwargs": {"url": "a//b#c/*d*/,]"}}') == {"env_kwargs": {"url": "a//b#c/*d*/,]"}}


def test_a_path_with_spaces_accents_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mes réglages.toml").write_text("seed = 3")
    assert given_values(read_config_file("~/mes réglages.toml")) == {"seed": 3}


LAUGHS = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "gama: 0.9", "unknown option 'gama'. Did you mean 'gamma'"),
        ("a.yaml", "seed: 1\nseed: 2", "seed.*twice"),
        ("a.toml", "seed = 1\nseed = 2\n", "seed.*twice"),
        ("a.json", '{"seed": 1, "seed": 2}', "seed.*twice"),
        ("a.yaml", "lr: 0.1\nlearning-rate: 0.2", "learning_rate.*twice"),
        ("a.yaml", "gamma: 0,99", "gamma.*comma"),
        ("a.toml", "gamma = 0,99", "gamma.*comma"),
        ("a.json", '{"gamma": 0,99}', "gamma.*comma"),
        ("a.yaml", "env_kwargs:\n  g: 9,81", "env_kwargs.*comma"),
        ("a.yaml", "steps: 100,000", "steps.*comma"),
        ("a.yaml", "gamma: 1.5", "gamma.*at most 1"),
        ("a.yaml", "gamma: .nan", "gamma.*finite"),
        ("a.yaml", "steps: 1.5", "steps.*whole"),
        ("a.yaml", "steps: true", "steps.*number"),
        ("a.yaml", "steps:", "steps.*number"),
        ("a.yaml", "steps: 1e999999999", "steps"),
        ("a.yaml", "use_gae: maybe", "use_gae.*true or false"),
        ("a.yaml", "env_kwargs:\n\tg: 1", "line 2.*spaces, not tabs"),
        ("a.yaml", "- steps", "keys with values"),
        ("a.yaml", "seed: 1\n---\nseed: 2", "one YAML document"),
        ("a.yaml", "seed: !!python/name:os.system x", "tag"),
        ("a.toml", "noise = pink", "noise.*quotes"),
        ("a.toml", b"init = 'caf\xe9'", "init.*UTF-8"),
        ("a.ini", "seed = 1", "ends in .toml"),
        pytest.param("a.yaml", LAUGHS, "aliases expand", id="aliases"),
        pytest.param("a.json", "[" * 100_000, "nested", id="deep"),
        pytest.param("a.yaml", "#" * 300_000, "256 KB", id="large"),
    ],
)
def test_errors_name_the_file_the_key_and_the_cause(name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


@given(st.sampled_from(list(FILES)), st.integers(0, 150), st.integers(0, 9), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(name, position, removed, inserted):
    content = FILES[name].encode()
    with contextlib.suppress(InputError):
        assert isinstance(read(name, content[:position] + inserted + content[position + removed :]), dict)


def test_yaml_keeps_the_types_of_an_envs_arguments():
    content = "env_kwargs: {rewards: {0: 1.5}, mode: none, name: 'none'}"
    assert read("a.yaml", content)["env_kwargs"] == {"rewards": {0: 1.5}, "mode": None, "name": "none"}
