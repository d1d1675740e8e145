"""The command's output on streams that cannot take all of it."""

import os
import subprocess
import sys

import pytest


def python(*arguments, encoding, **settings):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    return subprocess.run([sys.executable, *arguments], env=environment, timeout=120, **settings)


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "1.5 × this value"), ("ascii", "1.5 x this value")])
def test_help_spells_out_only_what_the_encoding_lacks(encoding, text):
    result = python("-m", "gambol", "train", "--help", encoding=encoding, capture_output=True)
    shown = " ".join(result.stdout.decode(encoding).split())
    assert result.returncode == 0
    assert "standard deviation sigma" in shown
    assert text in shown


def test_results_and_a_users_names_print_in_ascii():
    program = "from gambol.cli import streams; streams.allow_any_text(); streams.print_results('\\u8d70 9 \\xb1 1')"
    assert python("-c", program, encoding="ascii", capture_output=True).stdout.strip() == rb"\u8d70 9 +/- 1"


def test_a_reader_that_has_left_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    program = "from gambol.cli import streams; streams.print_results('unread')"
    result = python("-c", program, encoding="utf-8", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
