"""What the tallied members say: risks, regional change, dates, and what to run next."""
