"""How many trials to spend on orders, on proof and on alternatives."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Effort:
    seeks_every_failure: bool  # or else it is after one that is known to be there
    slow_confirmations: int  # plain runs that confirm a slow failure
    traces_calls: bool  # one more run of a failure shows which functions it really called
    hypotheses: int  # tested for one failure, apart from those that one rebinding settles
    tests_long_shots: bool  # every change of a hypothesis, and routine overlaps too
    alternatives: int  # fixes that are listed after the first
    verifies_alternatives: bool


SCAN = Effort(
    seeks_every_failure=True,
    slow_confirmations=2,
    traces_calls=True,
    hypotheses=8,
    tests_long_shots=True,
    alternatives=2,
    verifies_alternatives=False,
)
THOROUGH = replace(SCAN, verifies_alternatives=True)
# For all the imports of a program that has failed.
REPLAY = replace(SCAN, seeks_every_failure=False, alternatives=0)
# For a few of those imports, which have been seen to fail by themselves.
KNOWN_FAILURE = replace(REPLAY, slow_confirmations=1, traces_calls=False)
# Where each trial runs the user's whole command.
COMMAND = replace(KNOWN_FAILURE, hypotheses=4, tests_long_shots=False)
