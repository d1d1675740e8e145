"""Network parts that policies share."""
