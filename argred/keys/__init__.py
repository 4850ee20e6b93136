"""The keys of a user's ordering: from their text to the arithmetic that a kernel does."""
