"""A run in the copy of the working folder is reported with the paths of the real one."""

from envdoctor.model.program import Assigned, Imported, Opened, Place, Program, PythonProcess
from envdoctor.model.trial import Run
from envdoctor.probe.relocation import as_in_the_original


def run_in(folder):
    stack = (Place(f"{folder}/train.py", 1, "__main__"),)
    actions = (
        Imported("alpha", stack=stack, folder=folder),
        Assigned("DATA", f"{folder}/data", stack=stack),
        Opened(f"{folder}/libown.so", 0, stack=stack),
    )
    pythons = {1: PythonProcess(folder=folder, actions=actions)}
    return Run(
        (), "ok", program=Program(("python",), 0, 1, 0, pythons, {}, (), {}, (), True, False)
    )


def test_what_the_recorder_saw_loses_the_root_of_the_copy():
    assert as_in_the_original(run_in("/copy/project"), "/copy") == run_in("/project")
