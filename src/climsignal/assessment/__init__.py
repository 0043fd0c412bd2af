"""Goals, risks and controllers over any ensemble."""
