"""Where members come from: files of real runs, or an emulator under a schedule or a controller."""
