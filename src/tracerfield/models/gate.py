"""The refusal of results from a model that has not passed validation, or for data that are out of distribution."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tracerfield.errors import UnvalidatedError
from tracerfield.inference.validation import TOO_FEW_TESTS, Validation

# The column of ones that marks a table of such results. It is numeric, so that the table still loads as numbers.
MARK_COLUMN = "unvalidated"


def read_validation(tested: Mapping[str, Any]) -> Validation:
    """Return the status in a model's test results. Models of release 0.3.0 recorded too little to count as passed."""
    if "validation" in tested:
        return Validation(tested["validation"], tested["validation_reason"])
    if tested.get("verdict", "calibrated") not in ("calibrated", TOO_FEW_TESTS):
        return Validation("failed", f"it is not calibrated on its own simulations ({tested['verdict']})")
    if tested.get("misled"):
        return Validation("failed", "it is overconfident on its emulator's targets")
    return Validation("untested", "it was saved before validation was recorded, so train or export it again")


def require_validated(validation: Validation, data_faults: Sequence[str], allow_unvalidated: bool) -> tuple[str, ...]:
    """Return the reasons not to trust a result, as sentences. Any reason is an error, or if allowed a warning."""
    reasons = list(data_faults)
    if validation.status != "passed":
        state = "failed validation" if validation.status == "failed" else "is untested"
        reasons.insert(0, f"The model {state}: {validation.reason}.")
    if reasons and not allow_unvalidated:
        advice = "For a result that is marked as unvalidated, add --allow-unvalidated (allow_unvalidated=True)."
        raise UnvalidatedError("\n".join([*reasons, advice]))
    for reason in reasons:
        warnings.warn(reason, stacklevel=3)
    return tuple(reasons)
