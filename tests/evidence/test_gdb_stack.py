from envdoctor.evidence.log.left_behind import with_gdb_stack
from envdoctor.model.stack import Crash


def test_a_library_that_was_found_through_a_package_s_folder_is_not_that_package_s(tmp_path):
    (tmp_path / "site-packages/psycopg2").mkdir(parents=True)
    (tmp_path / "libpq.so.5").symlink_to("libpq.so.5.16")
    as_loaded = f"{tmp_path}/site-packages/psycopg2/../../libpq.so.5"
    crash = Crash("SIGABRT", log=f"#0  0x00007f00 in freePGconn () from {as_loaded}\n")

    (frame,) = with_gdb_stack(crash).native

    assert (frame.function, frame.file) == ("freePGconn", f"{tmp_path}/libpq.so.5.16")
