"""What float64 can resolve, for the certificates in PyTorch and in compiled code alike."""

import sys

EPS = sys.float_info.epsilon
# A gradient is known to this share of its column's length times the size of the terms in the residual.
ROUNDING = 16 * EPS
# An unpenalised coefficient's condition holds only to within that, which could hide a lower objective. Up to
# this share of the objective at zero is overlooked, or a nearly exact fit could never be certified.
OVERLOOKED = 1e-10
