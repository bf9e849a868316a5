"""Adapters, buffers, transfers, pipelines and command encoding. The only importer of a GPU library."""
