"""Reports on checkpoints and on folders of audio."""
