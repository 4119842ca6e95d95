"""Compiled code for least squares with a separable penalty, one problem at a time.

Importing a module here imports Numba, so the rest of the package does that only inside functions. Numba's
cache does not notice a change in a function of another file: after an edit, delete this `__pycache__`.
"""

# No Gram matrix has more columns than this, which is 512 MB.
GRAM_COLUMNS = 8192
