"""Graph layers and operators on fixed meshes."""
