"""These layers and writers serve the vector units of hosts. Each family has a folder with its few primitives."""
