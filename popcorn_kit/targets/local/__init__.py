"""Starting, watching and killing workers on this machine."""
