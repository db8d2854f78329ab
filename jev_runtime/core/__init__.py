"""The words that all other packages share: questions, answers, reads and errors."""
