"""The native C back end."""
