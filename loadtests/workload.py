"""The reference workload: a short ticket and three questions."""

import uuid
from typing import Any

QUESTIONS: dict[str, Any] = {
    "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this ticket?",
        "criteria": {"technical": "bugs", "billing": "payments", "sales": "pricing"},
    },
    "mood": {
        "type": "score",
        "instructions": "How does the customer feel?",
        "criteria": ["happy", "neutral", "upset"],
    },
}
TICKET = "I was charged twice for March and I have emailed three times. I want my money back!"
TASK, TOPICS = "tickets", ("billing", "bugs", "sales", "shipping", "login", "privacy", "other")


def fresh_state(text: str = TICKET) -> str:
    """It differs from its first token on, so that no cache flatters a figure."""
    return f"{uuid.uuid4().hex[:8]}: {text}"


def request(_: int = 0, **fields: Any) -> dict[str, Any]:
    return {"state": fresh_state(), "questions": QUESTIONS, **fields}


def learnable(number: int) -> str:
    """A ticket whose first word is its label, so that the simulated encoder can learn it."""
    return f"{TOPICS[number % len(TOPICS)]} #{number}: {TICKET}"
