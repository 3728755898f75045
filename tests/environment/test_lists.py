"""Each kind of file that lists packages, as its own tool writes it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.environment.lists.model import Source
from envdoctor.environment.lists.reader import read_package_list
from envdoctor.environment.lists.requirements import read_decoded
from envdoctor.errors import UsageError

DIGEST = "sha256:" + "ab" * 32
UV = f"""version = 1
[[package]]
name = "project"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "numpy", version = "2.0" }},
    {{ name = "mine", extra = ["fast"] }},
    {{ name = "colorama", marker = "sys_platform == 'win32'" }},
]
[package.dev-dependencies]
dev = [{{ name = "pytest" }}]
[[package]]
name = "numpy"
version = "1.24"
source = {{ registry = "index" }}
resolution-markers = ["python_full_version < '3.9'"]
[[package]]
name = "numpy"
version = "2.0"
source = {{ registry = "index" }}
resolution-markers = ["python_full_version >= '3.9'"]
wheels = [{{ hash = "{DIGEST}" }}]
[[package]]
name = "mine"
version = "1"
source = {{ git = "repository" }}
[package.optional-dependencies]
fast = [{{ name = "orjson" }}]
""" + "".join(
    f'[[package]]\nname = "{name}"\nversion = "1"\nsource = {{ registry = "index" }}\n'
    for name in ("orjson", "colorama", "pytest")
)
POETRY = f"""[[package]]
name = "numpy"
version = "2.0"
groups = ["main"]
files = [{{ file = "numpy.whl", hash = "{DIGEST}" }}]
[[package]]
name = "mine"
version = "1"
groups = ["main"]
[package.source]
type = "git"
[[package]]
name = "orjson"
version = "1"
groups = ["main", "dev"]
[[package]]
name = "colorama"
version = "1"
groups = ["main"]
markers = "sys_platform == 'win32'"
[[package]]
name = "pytest"
version = "1"
groups = ["dev"]
[metadata]
lock-version = "2.1"
"""
PYLOCK = f"""lock-version = "1.0"
created-by = "test"
[[packages]]
name = "numpy"
version = "2.0"
wheels = [{{ path = "numpy-2.0-py3-none-any.whl", hashes = {{ sha256 = "{DIGEST[7:]}" }} }}]
[[packages]]
name = "mine"
directory = {{ path = "mine" }}
[[packages]]
name = "orjson"
version = "1"
wheels = [{{ path = "orjson-1-py3-none-any.whl", hashes = {{ md5 = "0" }} }}]
[[packages]]
name = "colorama"
marker = "sys_platform == 'win32'"
directory = {{ path = "colorama" }}
"""
REQUIREMENTS = f"""# frozen
NumPy==${{NUMPY}} \\
    --hash={DIGEST}
-e git+ssh://me:secret@host/mine.git#egg=mine
-r "more deps.txt"
colorama==1 ; sys_platform == "win32"
"""


def read(folder, text, name="any.name", encoding="utf-8"):
    (folder / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return read_package_list(folder / name, read_decoded(folder / name), "3.11.7")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [UV, POETRY, PYLOCK, REQUIREMENTS], ids=range(4))
def test_each_kind_gives_what_applies_here(tmp_path, monkeypatch, text, encoding):
    monkeypatch.setenv("NUMPY", "2.0")
    (tmp_path / "more deps.txt").write_text("orjson==1 --no-binary orjson")

    found = read(tmp_path, text, encoding=encoding)

    needed = {each.key: each for each in found.packages if not each.is_optional}
    assert needed.keys() == {"numpy", "mine", "orjson"}
    assert needed["numpy"].line.lower() == f"numpy==2.0 --hash={DIGEST}"
    assert not needed["mine"].is_fetchable and "secret" not in str(found)


def test_an_environment_file_keeps_conda_s_packages_apart_from_pip_s(tmp_path):
    text = (
        "name: x\ndependencies:\n- python=3.10.*\n- conda-forge::numpy=1.10=py310_0\n"
        "- _libgcc_mutex=0.1\n- jpeg >=9e\n- pip:\n  - orjson==1\n"
    )

    found = read(tmp_path, text)

    assert found.python == "3.10"
    assert [(each.key, each.version, each.source) for each in found.packages] == [
        ("numpy", "1.10", Source.CONDA),
        ("libgcc-mutex", "0.1", Source.CONDA),
        ("jpeg", None, Source.CONDA),
        ("orjson", "1", Source.INDEX),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a==1\n\nb = = 2", "line 3: 'b = = 2' is not a requirement"),
        ("a==1\nb==${UNSET_VERSION}", "line 2: 'b==${UNSET_VERSION}' needs the variable"),
        ("a==1\n-r absent.txt", "line 2: "),
        ("a==1 --frobnicate", "line 1: "),
        ("version = 1\n[[package]\n", "line 2"),
        ("version = 1\n[[package]]\nname = 1", "package[0].name"),
        ("dependencies:\n- a\n- [", "line 3"),
        ("dependencies:\n- a\n- pip:\n  - b = = 2", "line 4: "),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, words):
    with pytest.raises(UsageError, match=re.escape(words)) as raised:
        read(tmp_path, text)

    assert "\n" not in str(raised.value)


PIECES = [
    *"=<;@#\\\"'[]:- \n",
    "a",
    "1",
    "-r",
    "-e",
    "--hash",
    "${X}",
    "dependencies:",
    "pip:",
    "x://",
]


@given(
    st.lists(st.sampled_from([*PIECES, "[[package]]\n", "a-1.whl", "os_name", "~="]), max_size=12)
)
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    try:
        found = read(tmp_path_factory.getbasetemp(), "".join(pieces))
    except UsageError as error:
        assert "any.name" in str(error)
    else:
        assert all(each.key for each in found.packages)


@pytest.mark.parametrize(
    "text",
    [
        "alpha --config-settings=a=b -C c=d",
        "--only-final :all:\n--all-releases alpha\n--no-require-hashes\nalpha",
        '-e "alpha @ git+https://example.invalid/mono#subdirectory=alpha" --config-settings a=b',
        "https://example.invalid/alpha-1-py3-none-any.whl?signature=a/b",
        "~nobody-at-all/alpha-1-py3-none-any.whl",
        "packages/unnamed\nalpha",
        "# one file\r\ufeffalpha\r",
    ],
)
def test_what_a_recent_pip_takes_is_read(tmp_path, text):
    assert [listed.key for listed in read(tmp_path, text).packages] == ["alpha"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "latin-1"])
def test_an_encoding_that_nothing_declares_is_named(tmp_path, encoding):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read(tmp_path, "a==1  # café", encoding=encoding)
