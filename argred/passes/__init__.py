"""The passes that rewrite a kernel."""
