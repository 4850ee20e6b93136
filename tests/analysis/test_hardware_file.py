"""The YAML file that describes hardware."""

import pytest

import argred
from argred import Hardware


def aliases(levels):
    """It stands for 9**levels items."""
    lists = (f"&a{k} [{', '.join([f'*a{k - 1}'] * 9)}]" for k in range(1, levels))
    return f"[&a0 [x], {', '.join(lists)}]"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gpu.yaml"


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [
        *(("Größe ® ™ \u2026", encoding) for encoding in ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"]),
        ("é", "cp1252"),
        ("速い、、\u3088\u3085う", "shift_jis"),
        ("ЕЩЁ БЫСТРЕЕ", "cp866"),
    ],
)
def test_values_do_not_depend_on_the_encoding(path, comment, encoding):
    start = "\ufeff" * encoding.startswith("utf-16")
    for text in [f"banks: 8 #{comment}", f"# {comment}\r\nbanks:\t008\r\n", "banks: 8", "banks: 8\n\x1a"]:
        path.write_bytes((start + text).encode(encoding))
        assert Hardware.load(path) == Hardware(banks=8)


def test_alias_of_a_number_is_read(path):
    path.write_text("banks: &n 64\nwarp_size: *n\n")
    assert Hardware.load(path) == Hardware(banks=64, warp_size=64)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"? {aliases(6)}\n: 1", "'a list or a table' on line 1 is unknown"),
        (f"? {aliases(40)}\n: 1", "'a list or a table' on line 1 is unknown"),
        (f"banks: {aliases(40)}", "banks is 'a list"),
        ("banks: &a [*a]", "banks is 'a list"),
        ("banks: " + "[" * 50_000, "line 1 is past the limit of 20 levels"),
        ("- " * 50_000, "limit of 20 levels"),
        ("banks: 1\n" * 9000, "line 500 is past the limit of 1,000 keys and values"),
        ("#" * 300_000, "limit of 262,144 bytes"),
        ("banks: " + "9" * 9000, "banks is '999"),
        ("version: " + "9" * 9000, "version is 999"),
        ("? " + "k" * 9000, "'kkk.* is unknown"),
        ("banks: *" + "a" * 9000, "undefined alias"),
        ("%YAML 1." + "1" * 9000, "not valid YAML"),
        ('banks: "\\UFFFFFFFF"', "not valid YAML"),
        ('"\\e[2J": 1', r"'\\x1b\[2J' on line 1"),
        ("b\0a\0n\0k\0s\0", "UTF-16"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_outsize_file_gets_a_short_error(path, text, message):
    path.write_text(text)
    with pytest.raises(argred.ArgredError, match=message) as caught:
        Hardware.load(path)
    assert isinstance(caught.value, ValueError)
    assert len(str(caught.value).replace(str(path), "")) < 300
