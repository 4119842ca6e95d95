"""Update rules: their options, and the steps that they take."""
