"""Devices as users see them; tracing, the plan cache, replay, tuning and profiling."""
