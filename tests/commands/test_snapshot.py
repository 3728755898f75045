"""Whatever an installer does to an environment's files can be taken back."""

import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.commands.fix.snapshot import MOST_KEPT, Snapshot

PATHS = st.sampled_from(["a", "a/b", "a/b/c.py", "d.py", "e/f"])
TREES = st.lists(st.tuples(PATHS, st.sampled_from(["one", "two", "folder", "link", "gone"])))


def change(root, steps):
    for name, kind in steps:
        path = root / name
        if any(parent.is_file() or parent.is_symlink() for parent in path.parents):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "folder":
            path.mkdir()
        elif kind == "link":
            path.symlink_to("nowhere")
        elif kind != "gone":
            path.write_text(kind)


def state(root):
    def of(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()

    return {path: of(path) for path in root.rglob("*")}


@settings(max_examples=150)
@given(TREES, TREES, st.booleans())
def test_every_file_link_and_folder_comes_back(first, install, has_ended):
    with tempfile.TemporaryDirectory() as folder:
        change(root := Path(folder).resolve(), first)
        before, snapshot = state(root), Snapshot(root, "1", ())
        snapshot.take(overwritten=())
        change(root, install)
        if has_ended:
            snapshot.seal()

        snapshot.restore(is_fresh=False)

        assert state(root) == before


def test_only_what_has_changed_is_kept_and_only_for_the_last_few_fixes(tmp_path):
    (tmp_path / "large").write_bytes(bytes(1_000_000))
    snapshots = [Snapshot(tmp_path, str(number), ()) for number in range(MOST_KEPT + 1)]
    for snapshot in snapshots:
        snapshot.take(overwritten=())
        snapshot.seal()

    assert [snapshot.exists for snapshot in snapshots] == [False, *[True] * MOST_KEPT]
    assert snapshots[-1].size == 0
