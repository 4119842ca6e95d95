"""Conditional learning of fair representations (Zhao, Coston, Adel and Gordon, ICLR 2020)."""

from ._classifier import CFairClassifier

__all__ = ["CFairClassifier"]
