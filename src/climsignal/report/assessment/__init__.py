"""The report of a study: what was asked, the risks, who bears them, and how far to trust them."""
