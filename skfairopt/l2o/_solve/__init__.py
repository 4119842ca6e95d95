"""Running a rule until each problem is certified."""
