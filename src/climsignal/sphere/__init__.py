"""Areas, regridding, regions and meshes. Geometry only, no files."""
