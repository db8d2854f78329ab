TICKET = "I was charged twice for March and I have emailed three times. I want my money back!"
REFUND = {"type": "noul", "instructions": "Does the customer want a refund?"}
TEAM = {
    "type": "choice",
    "instructions": "Which team should handle this ticket?",
    "criteria": {
        "technical": "bugs, outages",
        "billing": "payments, invoices, refunds",
        "sales": "pricing, upgrades",
    },
}
MOOD = {
    "type": "score",
    "instructions": "How does the customer feel?",
    "criteria": ["happy", "neutral", "upset"],
}
QUESTIONS = {"refund": REFUND, "team": TEAM, "mood": MOOD}


def distribution(answer):
    if answer["type"] == "noul":
        return [answer["noul"], 1 - answer["noul"]]
    return list(answer["probabilities"].values())


def many_options(count):
    return {"type": "choice", "criteria": {f"q{number}": None for number in range(count)}}
