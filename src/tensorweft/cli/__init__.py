"""The `tensorweft` command."""
