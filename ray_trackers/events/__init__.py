"""What is logged: records, flattening, cleaning and media values. Internal."""
