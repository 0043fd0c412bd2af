"""Users' files as one labelled ensemble; forcing tables; downloads."""
