import uuid
from collections import Counter

from tests.support.serving import wait_until

SURE = {"type": "noul", "instructions": "sure"}
UNSURE = {"type": "noul", "instructions": "unsure"}
STATE_TOKENS = 8


def bodies(model, question=UNSURE, **fields):
    """Each with a state of its own."""
    return lambda _: {
        "model": model,
        "state": uuid.uuid4().hex,
        "questions": {"q": question},
        **fields,
    }


def statuses(replies):
    return Counter(reply.status for reply in replies)


def certainties(replies):
    return [reply.body["answers"]["q"]["x_certainty"] for reply in replies if reply.status == 200]


def wait_for_more(replies, count=20):
    target = len(replies) + count
    wait_until(lambda: len(replies) >= target, 120)
