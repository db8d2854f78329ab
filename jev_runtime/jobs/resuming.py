"""Whether a run may go on from where an earlier one stopped."""

from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.core.profiles import changes_in

SETUP = "model or read settings"


def fields_to_resume(header: Document, run: Document, format_: Document, path: object) -> Document:
    """The rest of a run is read by the method that its start was."""
    known = range(1, format_["version"] + 1)
    if header.get("format") != format_["format"] or header.get("version") not in known:
        raise BadInput(
            f"{path} is not a progress file that this release reads; --restart discards it"
        )
    then = header[SETUP]
    changed = [key for key in run if key != SETUP and header.get(key) != run[key]]
    if changes_in(run[SETUP] | {"method": then["method"]}, then):
        changed.append(SETUP)
    if changed:
        raise BadInput(
            f"{path} is from a run with another {' and '.join(changed)}; --restart discards it"
        )
    return {} if then["method"] == run[SETUP]["method"] else {"read_method": then["method"]}
