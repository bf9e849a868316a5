"""Shader text, one family a file, and the builder that they share."""
