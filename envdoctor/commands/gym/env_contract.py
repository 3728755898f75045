"""A Gym environment does not do what training code relies on."""

from dataclasses import dataclass
from typing import NamedTuple

from envdoctor.model.hypothesis import Advice, Description, Hypothesis, Mechanism, Proof
from envdoctor.model.stack import Raised

MECHANISM = Mechanism("env-contract", is_native=False)


class _Contract(NamedTuple):
    headline: str
    harm: str
    fix: str


_CONTRACTS = {
    "same-object": _Contract(
        "The factory returns the same environment twice",
        "Vectorised training then steps and resets one simulation as if it were many, which "
        "silently corrupts the data.",
        "Build a new environment inside the factory on each call: `lambda: MyEnv()`, not "
        "`lambda: env`",
    ),
    "observation": _Contract(
        "Observations do not match observation_space",
        "Training code builds its network from the declared space, and fails later with an error "
        'such as "expected Float but got Long".',
        "Return `numpy.asarray(obs, dtype=space.dtype).reshape(space.shape)` from reset() and "
        "step(), or correct observation_space",
    ),
}


def broken_contract(check: str, raised: Raised) -> Hypothesis | None:
    """Return the broken contract, if one of the check's own assertions failed."""
    is_own = raised.type == "AssertionError" and raised.frames[0].file == "<string>"
    if not is_own or check not in _CONTRACTS:
        return None
    return Hypothesis(MECHANISM, _Broken(_CONTRACTS[check], raised), involved=(check,))


@dataclass(frozen=True)
class _Broken:
    contract: _Contract
    raised: Raised

    def describe(self, proof: Proof | None) -> Description:
        headline, harm, fix = self.contract
        cause = f"{self.raised.message}. {harm}"
        return Description(cause, advice=(Advice(fix),), headline=headline)
