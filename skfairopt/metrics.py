"""Measures of fairness."""

from ._tools.leak import group_leak

__all__ = ["group_leak"]
