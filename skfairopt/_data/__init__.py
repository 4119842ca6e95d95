"""Raw data, read once: tables, columns, labels, groups, selections and their encoding."""
