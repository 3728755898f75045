import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from envdoctor.changes.diff import unified_diff, without_edit
from envdoctor.commands.fix import journal as undo
from envdoctor.commands.fix.write_files import replace_files
from envdoctor.errors import CannotWrite, UsageError
from envdoctor.model.change import Edit

BEFORE, AFTER = b"a\nb\nc\n", b"a\nfix\nfix 2\nb\nc\n"
ROWS = st.lists(
    st.sampled_from([b"a\n", b"b\r\n", b"\n", b"\xe9\n", b"-- x\n", b"\x0c\n"]), max_size=9
)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Two files with a fix applied."""
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "one.py", tmp_path / "two.py"]
    for path in paths:
        path.write_bytes(BEFORE)
    undo.apply([Edit(str(path), BEFORE, AFTER) for path in paths], "a fix")
    return paths


def test_an_edit_elsewhere_in_the_file_is_kept(files):
    files[0].write_bytes(b"mine\n" + AFTER.replace(b"c", b"mine too"))

    undo.undo(undo.last_applied())

    assert [file.read_bytes() for file in files] == [b"mine\na\nb\nmine too\n", BEFORE]


@pytest.mark.parametrize("now", [AFTER.replace(b"2", b"3"), AFTER.replace(b"x\n", b"x\nmine\n")])
def test_an_edit_inside_the_fix_stops_the_undo_of_every_file(files, now):
    files[1].write_bytes(now)

    with pytest.raises(CannotWrite, match=r"two\.py have been edited"):
        undo.undo(undo.last_applied())

    assert [file.read_bytes() for file in files] == [AFTER, now]


def test_fixes_are_undone_last_first_and_from_a_subfolder(files, monkeypatch):
    undo.apply([Edit(str(files[0]), AFTER, b"more\n" + AFTER)], "another")
    Path("inner").mkdir()
    monkeypatch.chdir("inner")

    for expected in (AFTER, BEFORE):
        undo.undo(undo.last_applied())
        assert files[0].read_bytes() == expected
    with pytest.raises(UsageError, match="no fix to undo"):
        undo.last_applied()


def test_a_file_that_changed_while_the_fix_was_tried_is_not_overwritten(files):
    with pytest.raises(CannotWrite, match="has changed since"):
        undo.apply([Edit(str(files[0]), BEFORE, b"lost")], "another")

    assert files[0].read_bytes() == AFTER


def test_a_full_disk_changes_no_file(files):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        with pytest.raises(CannotWrite, match=r"cannot write .*two\.py"):
            replace_files({files[0]: b"small", files[1]: b"large" * 100})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    assert [file.read_bytes() for file in files] == [AFTER, AFTER]
    assert not list(files[0].parent.glob(".envdoctor*"))


@pytest.mark.parametrize("number", [1, 2])
def test_a_stored_journal_still_opens(files, tmp_path, number):
    (journal,) = (tmp_path / "state").rglob("*.json")
    stored = Path(__file__).with_name(f"journal-{number}.json").read_text()
    journal.write_text(stored.replace("/project", str(tmp_path)))

    undo.undo(undo.last_applied())

    assert files[0].read_bytes() == BEFORE


@pytest.mark.parametrize(("text", "words"), [('{"format": 3}', "upgrade"), ("{", "damaged")])
def test_a_journal_that_cannot_be_read_says_why(files, tmp_path, text, words):
    next((tmp_path / "state").rglob("*.json")).write_text(text)

    with pytest.raises(UsageError, match=words):
        undo.last_applied()


@given(ROWS, ROWS, ROWS, ROWS)
def test_undo_keeps_every_line_of_the_user_s_or_refuses(top, bottom, above, below):
    before, after = b"".join([*top, *bottom]), b"".join([*top, b"fix\n", *bottom])
    above, below = (b"".join(b"mine " + row for row in rows) for rows in (above, below))

    merged = without_edit(Edit("f", before, after), above + after + below)

    assert merged == above + before + below


@settings(max_examples=40)
@given(ROWS, ROWS, st.sampled_from([b"", b"end"]))
def test_patch_turns_the_diff_into_the_edit(top, bottom, end):
    before, after = b"".join([*top, *bottom, end]), b"".join([*top, b"fix\n", *bottom, end])
    assume(before)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        (file := Path("a b.py")).write_bytes(before)
        diff = unified_diff([Edit(str(file.resolve()), before, after)])

        subprocess.run([shutil.which("patch"), "-s", "-p1"], input=diff.encode(), check=True)

        assert file.read_bytes() == after


def test_a_fix_is_undone_in_a_renamed_project(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "app.py").write_bytes(BEFORE)
    monkeypatch.chdir(project)
    undo.apply([Edit(str(project / "app.py"), BEFORE, AFTER)], "a fix")
    monkeypatch.chdir(project.rename(tmp_path / "renamed"))

    undo.undo(undo.last_applied())

    assert Path("app.py").read_bytes() == BEFORE


def test_an_undo_that_finds_the_fix_stashed_keeps_the_journal(files):
    for file in files:
        file.write_bytes(BEFORE)
    with pytest.raises(CannotWrite, match="is it stashed"):
        undo.undo(undo.last_applied())
    for file in files:
        file.write_bytes(AFTER)

    undo.undo(undo.last_applied())

    assert [file.read_bytes() for file in files] == [BEFORE, BEFORE]
