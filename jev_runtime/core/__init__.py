"""The decision itself: questions, reads, verdicts and escalation. No I/O."""
