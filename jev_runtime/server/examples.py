"""One question in each wire format, for `/docs` and the launcher."""

import json

_STATE = "I was charged twice for March. Please refund the second payment."
_ASKED = "Does the customer want a refund?"

SYSTEM_ONE = {"state": _STATE, "questions": {"refund": {"type": "noul", "instructions": _ASKED}}}
BATCH = {"states": [_STATE, "Where is my parcel?"], "questions": SYSTEM_ONE["questions"]}
DECISIONS = {
    "input": _STATE,
    "questions": [{"type": "predicate", "name": "refund", "instructions": _ASKED}],
}
_SCHEMA = {"questions": [{"id": "refund", "type": "noul", "instructions": _ASKED}]}
CHAT = {
    "messages": [
        {"role": "system", "content": json.dumps(_SCHEMA)},
        {"role": "user", "content": _STATE},
    ]
}
