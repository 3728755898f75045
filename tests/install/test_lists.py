"""Each kind of file that lists packages, as its own tool writes it."""

import platform
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.errors import UsageError
from envdoctor.install.lists.model import Source
from envdoctor.install.lists.reader import read_package_list
from envdoctor.install.lists.requirements import read_decoded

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
SUBDIR = f"linux-{platform.machine().removeprefix('x86_')}"
CHANNEL = f"https://example.invalid/channel/{SUBDIR}"
PIXI = f"""version: 6
environments:
  default:
    packages:
      {SUBDIR}:
      - conda: {CHANNEL}/python-3.12.1-h0_cpython.conda
      - conda: {CHANNEL}/x264-1%21164.3095-h1_2.tar.bz2
      - pypi: https://example.invalid/orjson-1-py3-none-any.whl
      - pypi: ./
      osx-arm64:
      - conda: https://example.invalid/channel/osx-arm64/libcxx-19-h0.conda
  old:
    packages:
      {SUBDIR}:
      - conda: {CHANNEL}/python-3.9.1-h0_cpython.conda
packages:
- conda: {CHANNEL}/python-3.12.1-h0_cpython.conda
- conda: {CHANNEL}/python-3.9.1-h0_cpython.conda
- conda: {CHANNEL}/x264-1%21164.3095-h1_2.tar.bz2
- conda: https://example.invalid/channel/osx-arm64/libcxx-19-h0.conda
- pypi: https://example.invalid/orjson-1-py3-none-any.whl
  name: orjson
  version: '1'
  sha256: {DIGEST[7:]}
- pypi: ./
  name: mine
"""
EXPLICIT = f"""# platform: {SUBDIR}
@EXPLICIT
{CHANNEL}/python-3.12.1-h0_cpython.conda#{"0" * 32}
{CHANNEL}/x264-1%21164.3095-h1_2.tar.bz2#{DIGEST}
"""
EXPORT = "orjson=1=pypi_0\npython=3.12.1=h0_cpython\nx264=1!164.3095=h1_2\n"
ENVIRONMENT = """name: x
dependencies:
  - Python=3.12.1=h0_cpython
  - X264=1!164.3095=h1_2
  - pip:
      - orjson==1
"""
CONDA_LISTS = [PIXI, EXPLICIT, EXPORT, ENVIRONMENT]
REQUIREMENTS = f"""# frozen
NumPy==${{NUMPY}} \\
    --hash={DIGEST}
-e git+ssh://me:secret@host/mine.git#egg=mine
-r "more deps.txt"
colorama==1 ; sys_platform == "win32"
"""


def read(folder, text, name="any.name", encoding="utf-8", prefix=""):
    (folder / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return read_package_list(folder / name, read_decoded(folder / name), "3.11.7", prefix)


def rows(found):
    return [(listed.key, listed.version, listed.is_optional) for listed in found.packages]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [UV, POETRY, PYLOCK, REQUIREMENTS], ids=range(4))
def test_each_kind_gives_what_applies_here(tmp_path, monkeypatch, text, encoding):
    monkeypatch.setenv("NUMPY", "2.0")
    (tmp_path / "more deps.txt").write_text("orjson==1 --no-binary orjson")

    found = read(tmp_path, text, encoding=encoding)

    needed = {listed.key: listed for listed in found.packages if not listed.is_optional}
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
    assert [(listed.key, listed.version, listed.source) for listed in found.packages] == [
        ("numpy", "1.10", Source.CONDA),
        ("-libgcc-mutex", "0.1", Source.CONDA),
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
        ("a=1=h0\nb c d", "line 2: 'b c d' is not a conda package"),
        ("@EXPLICIT\n\nnumpy=1.26", "line 3: 'numpy=1.26' is not the file of a conda package"),
        ("a==1\n<<<<<<< HEAD\nb==1", "line 2 has a merge conflict"),
        (UV.partition('[[package]]\nname = "mine"')[0], "requires colorama, and has no entry"),
        (POETRY.partition("[metadata]")[0], "is not a whole uv.lock, poetry.lock"),
        (PIXI.partition("\n- pypi")[0], "is not a whole pixi.lock"),
        (PIXI.replace(f"  {SUBDIR}:", "  win-64:"), "only for win-64 and osx-arm64"),
    ],
    ids=lambda text: text[:30],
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
        assert all(listed.key for listed in found.packages)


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


@pytest.mark.parametrize("text", CONDA_LISTS, ids=["pixi", "explicit", "export", "environment"])
def test_conda_s_lists_give_each_version_and_build(tmp_path, text):
    found = read(tmp_path, text)

    [x264] = [listed for listed in found.packages if listed.source is Source.CONDA]
    assert (x264.key, x264.version, x264.build) == ("x264", "1!164.3095", "h1_2")
    assert found.python == "3.12.1"
    of_pip = [(listed.key, listed.version) for listed in found.packages if listed.is_fetchable]
    assert of_pip == ([] if found.omits_pip else [("orjson", "1")])


@pytest.mark.parametrize(
    ("spec", "specifier", "build"),
    [
        ("blas 1.1 openblas", "===1.1", "openblas"),
        ("blas=*=*mkl", "", "*mkl"),
        ("blas=1.1.*", "==1.1.*", ""),
        ("blas >=1,<2", "<2,>=1", ""),
        ("blas=1.0|1.1", "", ""),
        ("main/noarch::blas[version='>=1', build=mkl]", ">=1", "mkl"),
    ],
)
def test_each_way_to_write_a_conda_package(tmp_path, spec, specifier, build):
    [listed] = read(tmp_path, f"dependencies:\n- __glibc>=2\n- {spec}\n- pip:\n").packages

    assert listed.key == "blas"
    assert (str(listed.requirement.specifier), listed.build) == (specifier, build)


@pytest.mark.parametrize(("folder", "python"), [("old", "3.9.1"), ("other", "3.12.1")])
def test_pixi_s_environment_is_chosen_by_its_folder(tmp_path, folder, python):
    assert read(tmp_path, PIXI, prefix=f".pixi/envs/{folder}").python == python


def test_an_older_pixi_lock_is_read_as_a_recent_one(tmp_path):
    older = re.sub(r"(?m)^- (conda|pypi):", r"- kind: \1\n  url:", PIXI).replace("6", "5", 1)

    assert read(tmp_path, older) == read(tmp_path, PIXI)


def test_uv_s_conflicting_extras_each_bring_their_own_releases(tmp_path):
    text = """version = 1
        [[package]]
        name = "project"
        source = { virtual = "." }
        [package.optional-dependencies]
        cpu = [{ name = "tensor", version = "2+cpu" }]
        gpu = [{ name = "tensor", version = "2+gpu" }]
        [[package]]
        name = "tensor"
        version = "2+cpu"
        source = { registry = "cpu" }
        dependencies = [{ name = "blas", marker = "extra == 'extra-7-project-cpu'" }]
        [[package]]
        name = "tensor"
        version = "2+gpu"
        source = { registry = "gpu" }
        [[package]]
        name = "blas"
        version = "1"
        source = { registry = "cpu" }
    """
    found = read(tmp_path, text)

    for installed, expected in [("2+cpu", "2+cpu"), ("2+gpu", "2+gpu"), ("3+cpu", "2+cpu")]:
        nearest = found.nearest_to({"tensor": installed})
        assert rows(nearest) == [("tensor", expected, True), ("blas", "1", True)]


def test_a_member_of_a_uv_workspace_is_optional_unless_the_root_requires_it(tmp_path):
    member = '[[package]]\nname = "tool"\nversion = "1"\nsource = { editable = "tool" }\n'
    text = f'{UV}{member}[manifest]\nmembers = ["project", "tool"]\n'

    assert ("tool", "1", True) in rows(read(tmp_path, text))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("optional = true\nmarkers = \"extra == 'x' and python_version < '3.12'\"", [True]),
        ("optional = true\nmarkers = \"extra == 'x' and python_version >= '3.12'\"", []),
        ("markers = { main = \"extra == 'x'\" }", [True]),
        ("markers = { main = \"sys_platform == 'win32'\" }", [True]),
        ("markers = { dev = \"sys_platform == 'win32'\" }", [False]),
    ],
)
def test_poetry_s_markers_say_whether_a_package_is_optional(tmp_path, settings, expected):
    package = f'[[package]]\nname = "a"\nversion = "1"\ngroups = ["main", "dev"]\n{settings}\n'

    found = read(tmp_path, f'{package}[metadata]\nlock-version = "2.1"')

    assert [listed.is_optional for listed in found.packages] == expected


def test_poetry_1_needs_nothing_that_only_another_python_s_package_requires(tmp_path):
    text = """
        [[package]]
        name = "app"
        version = "1"
        dependencies = { Backport = [{ markers = "python_version < '3.9'" }], core = "*" }
        [[package]]
        name = "backport"
        version = "1"
        dependencies = { shim = "*" }
    """
    text += "".join(f'[[package]]\nname = "{name}"\nversion = "1"\n' for name in ("shim", "core"))

    found = read(tmp_path, f'{text}[metadata]\ncontent-hash = "0"')

    assert [listed.key for listed in found.packages if not listed.is_optional] == ["app", "core"]


def test_a_package_for_one_of_pylock_s_extras_is_optional(tmp_path):
    text = PYLOCK.replace("sys_platform == 'win32'", "'color' in extras")

    assert ("colorama", None, True) in rows(read(tmp_path, text))


@pytest.mark.parametrize(
    ("folder", "is_linked"),
    [("https://example.invalid", True), ("https://files.pythonhosted.org/packages", False)],
)
def test_pylock_s_wheel_for_this_python_is_taken_from_its_url(tmp_path, folder, is_linked):
    tags = ("py3-none-any", "cp311-none-any", "cp312-none-any", "cp311-cp311-win_amd64")
    wheels = [f'{{ url = "{folder}/a-1-{tag}.whl", hashes = {{ md5 = "0" }} }}' for tag in tags]
    package = f'[[packages]]\nname = "a"\nversion = "1"\nwheels = [{", ".join(wheels)}]'

    [listed] = read(tmp_path, f'lock-version = "1.0"\ncreated-by = "x"\n{package}').packages

    assert listed.line == (f"a @ {folder}/a-1-cp311-none-any.whl" if is_linked else "a==1")


@pytest.mark.parametrize(
    "text",
    [
        'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "a"\n'
        'archive = { path = "WHEEL", hashes = { md5 = "0" } }',
        'version = 1\n[[package]]\nname = "a"\nsource = { path = "WHEEL" }',
        '[[package]]\nname = "a"\nversion = "1"\nsource = { type = "file", url = "WHEEL" }\n'
        '[metadata]\nlock-version = "2.1"',
    ],
    ids=["pylock", "uv", "poetry"],
)
def test_a_lock_s_own_wheel_is_found_from_the_lock_s_folder(tmp_path, text):
    wheel = tmp_path / "a-1-py3-none-any.whl"
    wheel.touch()

    [listed] = read(tmp_path, text.replace("WHEEL", wheel.name)).packages

    assert listed.is_fetchable and listed.line == f"a @ {wheel.as_uri()}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n    "_meta": {},\n    "default": {}\n}', "a Pipfile.lock"),
        ('[packages]\nnumpy = "*"', "a Pipfile,"),
        ('[metadata]\nlock_version = "4.5"\n[[package]]\nname = "a"\nversion = "1"', "a pdm.lock"),
        ("version: 1\nmetadata:\n  channels: []\npackage:\n- name: a", "a conda-lock.yml"),
        ('version = 3\n[[package]]\nname = "a"\nsource = "registry+x"', "a Cargo.lock"),
        ('[project]\nname = "a"\nversion = "1"', "a pyproject.toml"),
        ("Package Version\n------- -------\nnumpy   2.0", "`pip list`"),
        ("# Name  Version  Build  Channel\nnumpy  2.0  py_0", "`conda list`"),
        ('[{"name": "numpy", "version": "2.0"}]', "a list in JSON"),
        ('version = 2\nrequires-python = ">=3"\n[[package]]', "a uv.lock of version 2"),
        (POETRY.replace('"2.1"', '"3.0"'), "a poetry.lock of version '3.0'"),
        (PIXI.replace("6", "99", 1), "a pixi.lock of version 99"),
    ],
    ids=lambda text: text[:30],
)
def test_another_format_is_refused_by_name(tmp_path, text, words):
    with pytest.raises(UsageError, match=re.escape(words)) as raised:
        read(tmp_path, text)

    assert "\n" not in str(raised.value)


SEEDED = settings(derandomize=True, deadline=None)
WHOLE_FILES = st.sampled_from([UV, POETRY, PYLOCK, *CONDA_LISTS])
MESSAGES = ["$ export it", "Resolved 3 packages in 1ms", "warning: a, b: c", 'Packages in: "/x"']


@SEEDED
@given(
    WHOLE_FILES,
    st.lists(st.sampled_from(MESSAGES), max_size=3),
    st.sampled_from(["\n", "\n\n", "  \n", "\n# note\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_file_as_it_is_really_saved_equals_a_clean_one(
    tmp_path_factory, text, messages, line_end, encoding
):
    folder = tmp_path_factory.getbasetemp()
    saved = "\n".join([*messages, text]).replace("\n", line_end)

    assert rows(read(folder, saved, encoding=encoding)) == rows(read(folder, text))


@settings(SEEDED, max_examples=400)
@given(WHOLE_FILES, st.randoms(), st.sampled_from(["", "\0", "é", "*", "{}", "[]", *PIECES]))
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path_factory, text, random, piece):
    words = re.split(r"(\W)", text)
    start = random.randrange(len(words))
    words[start : start + random.choice([0, 1, 3, 20, len(words)])] = [piece]
    try:
        found = read(tmp_path_factory.getbasetemp(), "".join(words))
    except UsageError as error:
        assert "any.name" in str(error) and "\n" not in str(error)
    else:
        assert all(listed.key and listed.line for listed in found.packages)
