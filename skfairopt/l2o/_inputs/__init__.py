"""What the user passes, checked: signals, matrices, penalties and starts."""
