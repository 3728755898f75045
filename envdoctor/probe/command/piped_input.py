"""Keep what is piped to envdoctor, so that every run of the user's command can read all of it.

The pipe may never be closed, as under many CI runners, so nothing waits for its end.
"""

import contextlib
import os
import select
import stat
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from envdoctor.errors import UsageError

MOST_BYTES = 256 * 1024**2
HEAD_START_SECONDS = 2  # in which input that is plainly too large is refused before any run
SILENCE_SECONDS = 0.1
CHUNK_BYTES = 1 << 20
_STDIN = 0
_SAVED = "piped-input"


def is_piped() -> bool:
    return _is_stdin(stat.S_ISFIFO) or _is_stdin(stat.S_ISSOCK)


def redirected_file() -> str | None:
    return f"/proc/{os.getpid()}/fd/{_STDIN}" if _is_stdin(stat.S_ISREG) else None


def start_saving(folder: Path, refuse: Callable[[UsageError], None]) -> str:
    """Return the file to which the input is added as it arrives."""
    file = folder / _SAVED
    file.touch()
    _more_to_come(str(file)).touch()
    is_settled = threading.Event()

    def save() -> None:
        try:
            _save(file, is_settled)
        except OSError as error:
            refuse(UsageError(f"cannot keep the piped input: {error.strerror}"))
        except UsageError as error:
            refuse(error)
        is_settled.set()

    threading.Thread(target=save, daemon=True).start()
    is_settled.wait(HEAD_START_SECONDS)
    return str(file)


@contextlib.contextmanager
def replayed(file: str) -> Iterator[int]:
    """Yield a descriptor from which one run reads the whole input, even what has yet to come."""
    if os.path.basename(file) != _SAVED:
        with open(file, "rb") as stream:
            yield stream.fileno()
        return
    reader, writer = os.pipe()
    is_over = threading.Event()
    thread = threading.Thread(target=_feed, args=(file, writer, is_over))
    thread.start()
    try:
        yield reader
    finally:
        is_over.set()
        os.close(reader)
        thread.join()


def _save(file: Path, is_settled: threading.Event) -> None:
    with file.open("ab") as saved:
        while True:
            if not select.select([_STDIN], [], [], SILENCE_SECONDS)[0]:
                is_settled.set()
                continue
            if not (data := os.read(_STDIN, CHUNK_BYTES)):
                break
            if saved.tell() + len(data) > MOST_BYTES:
                raise UsageError(
                    f"the piped input is over the limit of {MOST_BYTES // 1024**2} MB; save it, "
                    "and give it with `< FILE`"
                )
            saved.write(data)
            saved.flush()
    _more_to_come(str(file)).unlink()


def _feed(file: str, writer: int, is_over: threading.Event) -> None:
    with contextlib.suppress(OSError), open(writer, "wb") as pipe, open(file, "rb") as saved:
        while not is_over.is_set():
            is_whole = not _more_to_come(file).exists()
            if data := saved.read(CHUNK_BYTES):
                pipe.write(data)
                pipe.flush()
            elif is_whole:
                return
            else:
                time.sleep(SILENCE_SECONDS / 10)


def _more_to_come(file: str) -> Path:
    return Path(f"{file}.unfinished")


def _is_stdin(is_kind: Callable[[int], bool]) -> bool:
    try:
        return is_kind(os.fstat(_STDIN).st_mode)
    except OSError:
        return False
